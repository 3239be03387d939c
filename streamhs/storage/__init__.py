"""Bytes on disks, object stores and web servers: finding, reading and safely writing them."""
