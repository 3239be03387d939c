# docker compose -f docker/compose.yaml up --build --scale worker=4
name: streamhs

x-streamhs: &streamhs
  image: streamhs
  pull_policy: never
  init: true
  volumes:
    - data:/data

services:
  scheduler:
    <<: *streamhs
    # The other services run the image that this one builds.
    pull_policy: build
    build:
      context: ..
      dockerfile: docker/Dockerfile
    command: >-
      dask scheduler --host tcp://scheduler:8786 --no-dashboard --dashboard-address 127.0.0.1:0
    ports:
      # Whoever reaches this port can run code on the cluster. Keep it on loopback.
      - 127.0.0.1:8786:8786

  worker:
    <<: *streamhs
    command: >-
      dask worker tcp://scheduler:8786 --interface eth0 --nthreads 1 --memory-limit 2GB
      --no-dashboard --dashboard-address 127.0.0.1:0
    depends_on: [scheduler]
    deploy:
      replicas: 2

  generate:
    <<: *streamhs
    command: streamhs generate /data/example.zarr --rows 500000 --features 32 --overwrite
    depends_on: [scheduler]

  fit:
    <<: *streamhs
    command: >-
      streamhs fit /data/example.zarr -o /data/example.json
      --scheduler tcp://scheduler:8786 --checkpoint /data/example.checkpoint
    depends_on:
      worker:
        condition: service_started
      generate:
        condition: service_completed_successfully

volumes:
  data:
