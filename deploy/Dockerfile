# From the repository's root: docker build -f deploy/Dockerfile -t pointsman .
FROM python:3.13-slim AS build
WORKDIR /source
COPY requirements.lock pyproject.toml README.md LICENSE ./
COPY src src
RUN python -m venv /opt/pointsman \
    && /opt/pointsman/bin/pip install --no-cache-dir --constraint requirements.lock ".[postgres,s3,otel,pkcs11]"

FROM python:3.13-slim
COPY --from=build /opt/pointsman /opt/pointsman
RUN useradd --uid 10001 --create-home pointsman \
    && install -d -o 10001 -m 700 /etc/pointsman/.pointsman
ENV PATH=/opt/pointsman/bin:$PATH POINTSMAN_CONFIG=/etc/pointsman/pointsman.yaml PYTHONUNBUFFERED=1
USER 10001
WORKDIR /etc/pointsman
EXPOSE 8700
ENTRYPOINT ["pointsman"]
CMD ["serve", "--host", "0.0.0.0"]
