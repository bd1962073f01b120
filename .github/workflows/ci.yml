name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "43 4 * * 1"

permissions: {}

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  check:
    name: Check (${{ matrix.half }})
    # Apart, so that each fits on the runner's disk.
    strategy:
      fail-fast: false
      matrix:
        half: [tests, builds]
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: read
    container:
      image: rust:1.95-bookworm
      # Nix and the stand-in LAN need namespaces, and the tests need dead processes to be reaped.
      options: --privileged --init
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: ./.github/actions/tools
      # The weekly run starts cold, to show that a new machine still can. Only main writes the
      # cache, and no release reads it.
      - if: github.event_name != 'schedule'
        uses: Swatinem/rust-cache@779680da715d629ac1d338a641029a2f4372abb5 # v2.8.2
        with:
          key: ${{ matrix.half }}-${{ hashFiles('runner/pins/tools.lock') }}
          cache-bin: false
          cache-directories: |
            ~/.cache/shimyard/tools
            ~/.cache/shimyard/models
          save-if: ${{ github.ref == 'refs/heads/main' }}
      - run: .ci/run "$HALF"
        env:
          HALF: ${{ matrix.half }}

  cargo-install:
    name: The rehearsal, with cargo install
    # It compiles shimyard twice more, which is too slow for every change.
    if: github.event_name == 'schedule'
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: read
    container:
      image: rust:1.95-bookworm
      options: --privileged --init
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: ./.github/actions/tools
      - run: cargo xtask rehearse --cargo-install -- --rounds 1 --only pp64
        env:
          CARGO_INCREMENTAL: "0"
          CARGO_PROFILE_DEV_DEBUG: "false"

  reproducible:
    name: Build the Mac program twice
    # Otherwise a difference would first show in a release.
    if: github.event_name == 'schedule'
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: read
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: ./.github/actions/tools
      - run: cargo xtask program --out target/mac/shimyard --check
        env:
          CARGO_INCREMENTAL: "0"
          CARGO_PROFILE_DEV_DEBUG: "false"

  open-questions:
    name: Rehearse ${{ matrix.name }} on the real engines
    if: github.event_name == 'schedule'
    strategy:
      fail-fast: false
      matrix:
        name: [latency, profiles]
    runs-on: ubuntu-24.04
    timeout-minutes: 150
    permissions:
      contents: read
    container:
      image: rust:1.95-bookworm
      options: --privileged --init
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: ./.github/actions/tools
      - run: cargo xtask rehearse -- "$MATRIX" --rounds 1 --only smollm2-135m
        env:
          MATRIX: ${{ matrix.name }}
          CARGO_INCREMENTAL: "0"
          CARGO_PROFILE_DEV_DEBUG: "false"

  faults:
    name: Thirty seeded faults
    if: github.event_name == 'schedule'
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: read
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: ./.github/actions/tools
      - run: cargo xtask perf faults

  workloads:
    name: The PyTorch and Ollama matrices
    if: github.event_name == 'schedule'
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: read
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: ./.github/actions/tools
      - run: cargo install --locked --path runner/shimyard
      - run: shimyard bench pytorch --out bundles/pytorch
      - if: ${{ !cancelled() }}
        run: shimyard bench ollama --out bundles/ollama
      - if: ${{ !cancelled() }}
        run: shimyard evidence verify bundles --require-pass
