# A tag such as v0.2.0 makes a draft release, with an archive and a wheel for each platform.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: rustup toolchain install 1.95 && rustup default 1.95
      - if: runner.os == 'macOS'
        run: cargo xtask dist
      # A binary needs a glibc as new as the one that it was built with. AlmaLinux 8 is the system
      # that manylinux_2_28 is made from.
      - name: Build against glibc 2.28
        if: runner.os == 'Linux'
        run: |
          docker run --rm --volume "$PWD:/source" --workdir /source \
            --volume "$(rustc --print sysroot):/rust:ro" almalinux:8 bash -ec '
              dnf install -y -q gcc-toolset-14-gcc-c++ python3.11 python3.11-pip
              alternatives --set python3 /usr/bin/python3.11
              . /opt/rh/gcc-toolset-14/enable
              PATH=/rust/bin:$PATH cargo xtask dist build'
          sudo chown -R "$USER" target
      - name: Try the packages on the runner, where the sandbox can start
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update -qq && sudo apt-get install -y -qq bubblewrap fuse3
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          cargo xtask dist try
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.runner }}
          path: target/packages/*

  publish:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          merge-multiple: true
      - run: sha256sum -- *.tar.gz *.whl > SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --generate-notes -- *
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
