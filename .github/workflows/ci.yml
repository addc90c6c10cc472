name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  CARGO_INCREMENTAL: "0"

jobs:
  check:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        task: [lint, features]
    steps:
      - uses: actions/checkout@v6
      - run: rustup toolchain install 1.95 --component clippy,rustfmt && rustup default 1.95
      - uses: Swatinem/rust-cache@v2
        with:
          key: ${{ matrix.task }}
      - run: cargo xtask ${{ matrix.task }}

  macos:
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v6
      - run: rustup toolchain install 1.95 && rustup default 1.95
      - uses: Swatinem/rust-cache@v2
      - run: cargo check --workspace --locked
      - run: cargo install --locked --path crates/agentfs-cli --no-default-features --features local
      - run: .ci/try agentfs

  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        service: [postgres, postgres-18, pgbouncer, redis, valkey, redis-cluster, minio, azurite, langsmith-mock, docker, ssh, vendor-mocks, modal-mock]
    env:
      AGENTFS_TEST_SERVICES: ${{ matrix.service }}
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0 # One test applies the patches of the project's own history.
      - run: rustup toolchain install 1.95 && rustup default 1.95
      - uses: Swatinem/rust-cache@v2
        with:
          shared-key: test
      - name: Install the system's programs, and let bubblewrap make user namespaces
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq bubblewrap busybox-static openssh-server pgbouncer
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: cargo xtask test
