# The tests that need no GPU, the linters and the sanitizers. .ci/run installs what they need.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    # Debian packages the headless Chromium that the tests of HTML pages need; Ubuntu does not.
    container:
      image: debian:12
      # The tests of killed programs need an init process that reaps orphans.
      options: --init
    timeout-minutes: 120
    steps:
      - name: Install git, make and Python
        run: |
          apt-get update -qq
          apt-get install -qq --no-install-recommends ca-certificates git make python3

      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - name: Test and lint
        run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          .ci/run
