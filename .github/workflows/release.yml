# Builds the wheels and the programs. A tag also puts them in a draft release. Nothing is published.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    name: ${{ matrix.name }}
    runs-on: ${{ matrix.runner }}
    # Its glibc, 2.28, is old enough for most clusters.
    container: ${{ matrix.container }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - name: linux-x86_64
            runner: ubuntu-24.04
            container: quay.io/pypa/manylinux_2_28_x86_64
          - name: linux-aarch64
            runner: ubuntu-24.04-arm
            container: quay.io/pypa/manylinux_2_28_aarch64
          # The build needs no CUDA toolkit, and runs on the CPU where there is no driver.
          - name: linux-x86_64-cuda
            runner: ubuntu-24.04
            container: quay.io/pypa/manylinux_2_28_x86_64
            features: cuda
          - name: macos-arm64
            runner: macos-15
            features: metal
          - name: windows-x86_64
            runner: windows-2025
            suffix: .exe
    env:
      NAME: ${{ matrix.name }}
      FEATURES: ${{ matrix.features }}
      PROGRAM: corvid${{ matrix.suffix }}
    steps:
      - uses: actions/checkout@v5
      - uses: dtolnay/rust-toolchain@1.95.0
      - if: ${{ !matrix.container }}
        uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - if: matrix.container
        run: echo /opt/python/cp311-cp311/bin >> "$GITHUB_PATH"

      - name: Build the program and the wheel
        run: |
          python -m pip install --constraint python/requirements.txt maturin
          cargo build --release --locked ${FEATURES:+--features "$FEATURES"}
          maturin build --release --out built ${FEATURES:+--features "$FEATURES"}

      # The runners have no GPU, so this checks each build on the CPU.
      - name: Check both
        run: |
          "target/release/$PROGRAM" doctor --device cpu
          python -m pip install built/*.whl
          corvid doctor --device cpu
          python -c "import corvid; print(corvid.compare('tests/released/5e55a6d/tiny', precision='f32,q8_0', limit=4))"

      # A wheel's name cannot tell CUDA's from the CPU's, so that one gets a build tag.
      - name: Pack
        run: |
          mkdir dist
          cp "target/release/$PROGRAM" .
          tar czf "dist/corvid-$NAME.tar.gz" "$PROGRAM" LICENSE-APACHE LICENSE-MIT
          if [ "$FEATURES" = cuda ]; then
            python -m pip install wheel
            python -m wheel tags --remove --build 0cuda built/*.whl
          fi
          mv built/*.whl dist
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: dist
          if-no-files-found: error

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - name: Make a draft release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          cd dist
          sha256sum -- * > ../SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes ./* ../SHA256SUMS
