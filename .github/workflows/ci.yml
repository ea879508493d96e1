name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-22.04 # later images keep bubblewrap from making namespaces
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run

  # This job has never run on GitHub's machines, so it cannot fail a change yet.
  # Remove `continue-on-error` once it has passed there.
  portable:
    continue-on-error: true
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
        python: ["3.11", "3.13"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python -m venv .venv
      - run: echo '${{ github.workspace }}/.venv/${{ runner.os == 'Windows' && 'Scripts' || 'bin' }}' >> "$GITHUB_PATH"
      - run: python -m pip install --requirement requirements.lock --editable .
      - run: pointsman demo
      - run: >-
          python -m pytest -n 2 -m "not integration" -k "not postgres"
          tests/rules tests/releases tests/upstreams tests/config/test_configuration.py
          tests/test_gateway.py tests/engine/test_{same_action,doubt,plans,tasks}.py tests/keys
          tests/store/test_store.py tests/extensions/test_claims.py

  build:
    needs: test
    if: github.event_name == 'push'
    runs-on: ubuntu-22.04
    timeout-minutes: 15
    permissions:
      contents: read
      id-token: write
      attestations: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make dist
      - uses: actions/attest-build-provenance@v2
        with:
          subject-path: dist/*
      - uses: actions/attest-sbom@v2
        with:
          subject-path: dist/*.whl
          sbom-path: dist/pointsman.cdx.json
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist/
