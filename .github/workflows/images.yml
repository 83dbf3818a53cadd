name: Images

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions: {}

jobs:
  try:
    if: github.ref != 'refs/heads/main'
    uses: ./.github/workflows/stacks.yml
    permissions:
      contents: read
      packages: read
    with:
      gpu-runner: ${{ vars.STACKBUILD_GPU_RUNNER }}

  publish:
    if: github.ref == 'refs/heads/main'
    uses: ./.github/workflows/stacks.yml
    permissions:
      contents: read
      packages: write
    with:
      push: true
      gpu-runner: ${{ vars.STACKBUILD_GPU_RUNNER }}
    secrets:
      signing-key: ${{ secrets.COSIGN_PRIVATE_KEY }}
      signing-password: ${{ secrets.COSIGN_PASSWORD }}
