# One image for each job. EXTRAS is `s3,gcs` for a server, which has no TensorFlow, and has `cpu`,
# `cuda`, `tpu` or one of JAX's for a worker, and `onnx` if that is to export ONNX.
FROM python:3.11-slim
ARG EXTRAS=s3,gcs
WORKDIR /source
COPY pyproject.toml README.md LICENSE constraints.txt ./
COPY gradrail gradrail
COPY migrations migrations
COPY service service
COPY trainer trainer
COPY worker worker
# TensorFlow's TPU build needs an older TensorBoard than the tests pin.
RUN sed -i /^tensorboard/d constraints.txt \
    && pip install --no-cache-dir --constraint constraints.txt ".[${EXTRAS}]" \
    && useradd --uid 10001 --create-home gradrail \
    && install --directory --owner gradrail /data
USER gradrail
WORKDIR /data
ENTRYPOINT ["gradrail"]
CMD ["serve"]
