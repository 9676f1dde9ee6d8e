name: wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - uses: PyO3/maturin-action@v1
        with:
          rust-toolchain: "1.100"
          manylinux: 2_28
          args: --release --locked --out dist
      - name: Fit with the wheel, outside the checkout
        run: |
          python -m pip install dist/*.whl
          cd "$RUNNER_TEMP"
          python -c "
          from eigenfit import PCA, LogisticRegression
          from sklearn.datasets import load_digits
          X, y = load_digits(return_X_y=True)
          scores = PCA(10).fit_transform(X)
          assert LogisticRegression().fit(scores, y).score(scores, y) > 0.9"
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.os }}
          path: dist
