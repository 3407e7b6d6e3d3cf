# Publishes what `make dist` builds, for a tag such as v0.1.0. It has been linted, and never run.
name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - run: rustup default 1.95
      - run: .ci/run
  publish:
    needs: test
    # The binaries need a C library as new as this one's.
    runs-on: ubuntu-22.04
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - run: rustup default 1.95
      - name: Build
        run: |
          export REGISTRY="ghcr.io/${GITHUB_REPOSITORY_OWNER,,}"
          echo "REGISTRY=$REGISTRY" >>"$GITHUB_ENV"
          make dist
          test -f "dist/penstock-${GITHUB_REF_NAME#v}.tgz" ||
            { echo "error: the tag is not the version in Cargo.toml"; exit 1; }
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          PATH="$(scripts/tools.sh sources):$PATH"
          version=${GITHUB_REF_NAME#v}
          oras login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for image in penstock penstock-cuda penstock-operator; do
            oras cp --from-oci-layout "dist/$image-$version.oci.tar:$version" "$REGISTRY/$image:$version"
          done
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*
