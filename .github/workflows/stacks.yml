# Builds, probes and pushes a repository's stacks. Any repository may call it: docs/how-to/ci.md.
name: Stacks

on:
  workflow_call:
    inputs:
      stackbuild:
        description: What pip installs stackbuild from. Empty in stackbuild's own repository.
        type: string
        default: ""
      stacks:
        description: Names, globs or paths, with spaces between. Empty for those of stacks/.
        type: string
        default: ""
      base:
        description: A base for all of them, such as `packages`.
        type: string
        default: ""
      registry:
        description: HOST[/PREFIX]. Empty for ghcr.io/OWNER/REPOSITORY.
        type: string
        default: ""
      push:
        description: Publish the images.
        type: boolean
        default: false
      require:
        description: "`probed-gpu` leaves publishing to the GPU runner."
        type: string
        default: ""
      rebuild:
        description: Download and build everything afresh, and fail if a published image differs.
        type: boolean
        default: false
      runner:
        description: The label of the runners that build.
        type: string
        default: ubuntu-24.04
      gpu-runner:
        description: The label of a self-hosted runner with a GPU. Empty for none.
        type: string
        default: ""
    secrets:
      registry-user:
        description: For a registry other than GHCR.
      registry-password:
        description: For a registry other than GHCR.
      signing-key:
        description: The text of a cosign.key. With it, what is pushed is signed.
      signing-password:
        description: That key's password.

# `build` and `gpu` name no permissions, and so have just those that the caller grants: a workflow
# that asked for `packages: write` here would need it from pull requests too.

defaults:
  run:
    shell: bash

env:
  INSTALL: ${{ inputs.stackbuild }}
  STACKBUILD_REGISTRY: ${{ inputs.registry || format('ghcr.io/{0}', github.repository) }}
  STACKBUILD_REQUIRE: ${{ inputs.require }}
  # A revert on the default branch asks for `latest` to move back. A re-run of an old run does not.
  ROLLBACK: ${{ github.run_attempt == '1' && github.event_name != 'schedule' && github.ref == format('refs/heads/{0}', github.event.repository.default_branch) || '' }}

jobs:
  plan:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: read
    outputs:
      matrix: ${{ steps.matrix.outputs.matrix }}
      any: ${{ steps.matrix.outputs.any }}
      require: ${{ steps.level.outputs.require }}
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install stackbuild
        run: |
          "${OWN_PYTHON:-python3}" -m venv "$RUNNER_TEMP/venv"
          if [ -n "$INSTALL" ]; then set -- "$INSTALL"; else set -- -c constraints.txt -e .; fi
          "$RUNNER_TEMP/venv/bin/pip" install --quiet "$@"
          echo "$RUNNER_TEMP/venv/bin" >>"$GITHUB_PATH"
      - name: Find the level that a push needs
        id: level
        # The input's, else that of stackbuild.toml.
        run: |
          python - >>"$GITHUB_OUTPUT" <<'END'
          from stackbuild import api
          print(f"require={api.level_for_push()}")
          END
      - name: List the stacks to build
        id: matrix
        env:
          STACKS: ${{ inputs.stacks }}
          BASE: ${{ inputs.base }}
          SINCE: ${{ !inputs.rebuild && (github.event.pull_request.base.sha || github.event.before) || '' }}
        run: |
          # All are listed if a force push took that commit away, and if the workflows, which pin
          # stackbuild itself, have changed.
          git diff --quiet "$SINCE" -- .github/workflows 2>/dev/null || SINCE=
          read -ra stacks <<<"${STACKS//$'\n'/ }"
          # The id names a job's artifact.
          matrix=$(
            stackbuild matrix --variants --changed-since "$SINCE" ${BASE:+--base "$BASE"} -- "${stacks[@]}" |
              jq -c '.include |= map(.id = ([.stack, .base // empty] | join(".") | @uri | gsub("[*]"; "%2A")))'
          )
          echo "matrix=$matrix" >>"$GITHUB_OUTPUT"
          echo "any=$(jq '.include != []' <<<"$matrix")" >>"$GITHUB_OUTPUT"
          jq -r '"Images to build: \(.include | length)"' <<<"$matrix" | tee -a "$GITHUB_STEP_SUMMARY"

  build:
    name: build ${{ matrix.stack }} ${{ matrix.base }}
    needs: plan
    if: needs.plan.outputs.any == 'true'
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    runs-on: ${{ github.event.pull_request && github.event.pull_request.head.repo.full_name != github.repository && 'ubuntu-24.04' || inputs.runner }}
    timeout-minutes: 360 # the most that a hosted runner gives; compiling a framework takes hours
    # By stack: cancelling a whole run would drop the stacks that only it was to build.
    concurrency:
      group: build ${{ github.workflow }} ${{ github.ref }} ${{ matrix.id }}
      cancel-in-progress: ${{ github.event_name == 'pull_request' }}
    env:
      STACK: ${{ matrix.stack }}
      BASE: ${{ matrix.base }}
    steps:
      - name: Make room for the image
        if: runner.environment == 'github-hosted'
        run: |
          sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup /opt/ghc \
            /usr/share/swift /usr/local/share/powershell /usr/lib/jvm /opt/hostedtoolcache/CodeQL
          df -h /
      - uses: actions/checkout@v6
        with:
          submodules: recursive
          persist-credentials: false
      - name: Look for the runner's own Python
        if: runner.environment != 'github-hosted'
        run: |
          for python in python3 python3.13 python3.12 python3.11; do
            if "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
              echo "OWN_PYTHON=$python" >>"$GITHUB_ENV"
              exit 0
            fi
          done
          echo "This runner has no Python 3.11 or later with venv. The next step gets one, on Ubuntu only."
      - uses: actions/setup-python@v6
        if: runner.environment == 'github-hosted' || !env.OWN_PYTHON
        with:
          python-version: "3.11"
      - name: Install stackbuild
        run: |
          "${OWN_PYTHON:-python3}" -m venv "$RUNNER_TEMP/venv"
          if [ -n "$INSTALL" ]; then set -- "$INSTALL"; else set -- -c constraints.txt -e .; fi
          "$RUNNER_TEMP/venv/bin/pip" install --quiet "$@"
          echo "$RUNNER_TEMP/venv/bin" >>"$GITHUB_PATH"
      - name: Log in
        env:
          LOGIN: ${{ secrets.registry-user || github.actor }}
          PASSWORD: ${{ secrets.registry-password || (startsWith(env.STACKBUILD_REGISTRY, 'ghcr.io/') && github.token) || '' }}
        run: |
          [ -n "$PASSWORD" ] || exit 0
          # In the job's own folder, which is emptied when it ends. Docker and Podman both read it.
          mkdir -m 700 "$RUNNER_TEMP/docker"
          host=${STACKBUILD_REGISTRY#*://}
          host=${host%%/*}
          [ "$host" != docker.io ] || host=https://index.docker.io/v1/
          # The runner's own logins stay: a hosted one's lifts Docker Hub's limit on pulls.
          own=${DOCKER_CONFIG:-$HOME/.docker}
          [ ! -d "$own/contexts" ] || cp -R "$own/contexts" "$RUNNER_TEMP/docker/"
          { cat "$own/config.json" 2>/dev/null || true; } | jq -s --arg host "$host" --arg own "$own" '
            (.[0] // {})
            | .auths[$host] = {auth: ("\(env.LOGIN):\(env.PASSWORD)" | @base64)}
            | if .credsStore then .credHelpers[$host] = "" else del(.credHelpers[$host]) end
            | .cliPluginsExtraDirs += ["\($own)/cli-plugins"]
          ' >"$RUNNER_TEMP/docker/config.json"
          echo "DOCKER_CONFIG=$RUNNER_TEMP/docker" >>"$GITHUB_ENV"
      - name: Build and probe
        env:
          PUSH: ${{ inputs.push && !github.event.pull_request && !(needs.plan.outputs.require == 'probed-gpu' && inputs.gpu-runner) || '' }}
          REBUILD: ${{ inputs.rebuild || '' }}
          SIGNING_KEY: ${{ inputs.push && !github.event.pull_request && secrets.signing-key || '' }}
          COSIGN_PASSWORD: ${{ inputs.push && !github.event.pull_request && secrets.signing-password || '' }}
        run: |
          if [ -n "$SIGNING_KEY" ]; then export STACKBUILD_SIGNING_KEY=env://SIGNING_KEY; fi
          # Only an empty store shows that a file has vanished from its source.
          if [ -n "$REBUILD" ]; then export STACKBUILD_HOME="$RUNNER_TEMP/stackbuild"; fi
          set -- ${BASE:+--base "$BASE"} -- "$STACK"
          junit=$RUNNER_TEMP/results/junit.xml
          build() {
            stackbuild build --verbose --json --junit "$junit" "$@" >"$RUNNER_TEMP/build.json"
          }
          if build ${PUSH:+--push} ${REBUILD:+--no-cache} "$@"; then exit 0; fi
          # `build --push` refuses inputs that were published before, and names the way back.
          if [ -z "$PUSH" ] || [ -z "$ROLLBACK" ] || ! grep -q -e --rollback "$junit"; then exit 1; fi
          : >"$GITHUB_STEP_SUMMARY"
          build "$@"
          stackbuild push --rollback "$@" | tee -a "$GITHUB_STEP_SUMMARY"
      - name: Fail on drift
        if: inputs.rebuild
        run: |
          built() { jq -r ".[0].$1" "$RUNNER_TEMP/build.json"; }
          id=$(built id) image=$(built image)
          published=$(
            stackbuild list --json --registry "$STACKBUILD_REGISTRY" -- "$(built stack)" |
              jq -r --arg inputs ":${image##*:}" 'first(.[] | select(.reference | endswith($inputs)).id)'
          )
          case "$published" in
            "") verdict="These inputs are not published, so there is nothing to compare with." ;;
            "$id") verdict="No drift: the published image has the same id." ;;
            *) verdict="Drift: the same inputs now give $id, and the published image is $published." ;;
          esac
          echo "$verdict" | tee -a "$GITHUB_STEP_SUMMARY"
          [ "${published:-$id}" = "$id" ]
      - name: Gather the locks that the build wrote
        if: ${{ !cancelled() }}
        run: |
          mkdir -p "$RUNNER_TEMP/results"
          git ls-files -z --others -- '*.lock' | xargs -0r cp --parents -t "$RUNNER_TEMP/results" --
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: ${{ matrix.id }}
          path: ${{ runner.temp }}/results
          overwrite: true

  gpu:
    name: gpu ${{ matrix.stack }} ${{ matrix.base }}
    needs: [plan, build]
    # Even if another stack's build failed. Never for what comes from a fork.
    if: >-
      !cancelled() && needs.plan.outputs.any == 'true' && inputs.gpu-runner != '' && (
        github.event_name == 'push' || github.event_name == 'schedule' ||
        github.event_name == 'workflow_dispatch' || (
          github.event_name == 'pull_request' &&
          github.event.pull_request.head.repo.full_name == github.repository
        )
      )
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    runs-on: [self-hosted, "${{ inputs.gpu-runner }}"]
    timeout-minutes: 360 # the most that a hosted runner gives; compiling a framework takes hours
    concurrency:
      group: gpu ${{ github.workflow }} ${{ github.ref }} ${{ matrix.id }}
      cancel-in-progress: ${{ github.event_name == 'pull_request' }}
    env:
      STACK: ${{ matrix.stack }}
      BASE: ${{ matrix.base }}
    steps:
      - uses: actions/checkout@v6
        with:
          submodules: recursive
          persist-credentials: false
      - name: Look for the runner's own Python
        if: runner.environment != 'github-hosted'
        run: |
          for python in python3 python3.13 python3.12 python3.11; do
            if "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
              echo "OWN_PYTHON=$python" >>"$GITHUB_ENV"
              exit 0
            fi
          done
          echo "This runner has no Python 3.11 or later with venv. The next step gets one, on Ubuntu only."
      - uses: actions/setup-python@v6
        if: runner.environment == 'github-hosted' || !env.OWN_PYTHON
        with:
          python-version: "3.11"
      - name: Install stackbuild
        run: |
          "${OWN_PYTHON:-python3}" -m venv "$RUNNER_TEMP/venv"
          if [ -n "$INSTALL" ]; then set -- "$INSTALL"; else set -- -c constraints.txt -e .; fi
          "$RUNNER_TEMP/venv/bin/pip" install --quiet "$@"
          echo "$RUNNER_TEMP/venv/bin" >>"$GITHUB_PATH"
      - name: Take the build's lock, if the repository has none
        uses: actions/download-artifact@v7
        with:
          name: ${{ matrix.id }}
      - name: Log in
        env:
          LOGIN: ${{ secrets.registry-user || github.actor }}
          PASSWORD: ${{ secrets.registry-password || (startsWith(env.STACKBUILD_REGISTRY, 'ghcr.io/') && github.token) || '' }}
        run: |
          [ -n "$PASSWORD" ] || exit 0
          # In the job's own folder, which is emptied when it ends. Docker and Podman both read it.
          mkdir -m 700 "$RUNNER_TEMP/docker"
          host=${STACKBUILD_REGISTRY#*://}
          host=${host%%/*}
          [ "$host" != docker.io ] || host=https://index.docker.io/v1/
          # The runner's own logins stay: a hosted one's lifts Docker Hub's limit on pulls.
          own=${DOCKER_CONFIG:-$HOME/.docker}
          [ ! -d "$own/contexts" ] || cp -R "$own/contexts" "$RUNNER_TEMP/docker/"
          { cat "$own/config.json" 2>/dev/null || true; } | jq -s --arg host "$host" --arg own "$own" '
            (.[0] // {})
            | .auths[$host] = {auth: ("\(env.LOGIN):\(env.PASSWORD)" | @base64)}
            | if .credsStore then .credHelpers[$host] = "" else del(.credHelpers[$host]) end
            | .cliPluginsExtraDirs += ["\($own)/cli-plugins"]
          ' >"$RUNNER_TEMP/docker/config.json"
          echo "DOCKER_CONFIG=$RUNNER_TEMP/docker" >>"$GITHUB_ENV"
      - name: Probe on the GPU
        env:
          PUSH: ${{ inputs.push && !github.event.pull_request || '' }}
          REQUIRE: ${{ needs.plan.outputs.require }}
          SIGNING_KEY: ${{ inputs.push && !github.event.pull_request && secrets.signing-key || '' }}
          COSIGN_PASSWORD: ${{ inputs.push && !github.event.pull_request && secrets.signing-password || '' }}
        run: |
          if [ -n "$SIGNING_KEY" ]; then export STACKBUILD_SIGNING_KEY=env://SIGNING_KEY; fi
          set -- ${BASE:+--base "$BASE"} -- "$STACK"
          if [ "$(stackbuild list --json --variants "$@" | jq '.[0].fits_host')" = false ]; then
            echo "Skipped: none of this runner's GPUs can run this stack." | tee -a "$GITHUB_STEP_SUMMARY"
            exit 0
          fi
          # This runner may hold a build of its own of the same inputs, with other bytes.
          image=$(GITHUB_STEP_SUMMARY='' stackbuild build --no-probe --json "$@" | jq -r '.[0].image')
          if stackbuild pull --no-probe ${BASE:+--base "$BASE"} -- "${image##*/}" >&2; then
            echo "Probing the published image."
          else
            echo "No published image of these inputs was pulled. Probing this runner's build."
          fi | tee -a "$GITHUB_STEP_SUMMARY"
          stackbuild build "$@"
          stackbuild probe --require-gpu "$@"
          [ -n "$PUSH" ] || exit 0
          if [ "$REQUIRE" = probed-gpu ]; then
            stackbuild push ${ROLLBACK:+--rollback} "$@"
          else
            # The build job has moved `latest`, and a later run may have moved it on.
            stackbuild push --require probed-gpu ${BASE:+--base "$BASE"} -- "${image##*/}"
          fi
