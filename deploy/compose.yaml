# Serves an export:  EXPORT_DIR=/absolute/base docker compose -f deploy/compose.yaml up
services:
  detector:
    image: tensorflow/serving:2.22.0
    environment:
      MODEL_NAME: detector
      TF_ENABLE_ONEDNN_OPTS: "1"  # faster, and off by default on older processors
    volumes:
      - type: bind
        source: ${EXPORT_DIR:?set it to the absolute path that tfrcnn export got as --export_dir}
        target: /models/detector
        read_only: true
    # The server has no authentication, so only this machine may reach it.
    ports:
      - "127.0.0.1:8500:8500"  # gRPC
      - "127.0.0.1:8501:8501"  # REST
    restart: unless-stopped
