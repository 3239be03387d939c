"""The tables of the docs, by the names of their marks. Each is made from benchmarks' records."""

from bench.tables import accuracy, headline, labels, speed

TABLES = {
    table.__name__: table
    for module in (headline, speed, accuracy, labels)
    for table in module.TABLES
}
