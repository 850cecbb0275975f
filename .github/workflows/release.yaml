name: release

on:
  push:
    tags: ["v*"]

permissions: {}

jobs:
  release:
    runs-on: ubuntu-latest
    permissions:
      contents: write
      packages: write
    env:
      # Repository settings: the registry's host, and the login if GitHub's own token will not do.
      REGISTRY: ${{ vars.REGISTRY }}
      REGISTRY_USER: ${{ vars.REGISTRY_USER || github.actor }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - uses: azure/setup-helm@v4
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3

      - name: Check
        run: |
          : "${REGISTRY:?set the repository variable REGISTRY}"
          make check
          version="$(.venv/bin/dbsched --version | cut -d ' ' -f 2)"
          if [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "::error::the tag is $GITHUB_REF_NAME, but the package's version is $version"
            exit 1
          fi
          echo "VERSION=$version" >>"$GITHUB_ENV"
          echo "OWNER=${GITHUB_REPOSITORY_OWNER,,}" >>"$GITHUB_ENV"

      - name: Build the wheel
        run: .venv/bin/python -m build

      - name: Log in
        env:
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          docker login "$REGISTRY" --username "$REGISTRY_USER" --password-stdin <<<"$PASSWORD"
          helm registry login "$REGISTRY" --username "$REGISTRY_USER" --password-stdin <<<"$PASSWORD"

      - name: Push the image
        uses: docker/build-push-action@v6
        with:
          context: .
          platforms: linux/amd64,linux/arm64
          push: true
          sbom: true
          tags: ${{ env.REGISTRY }}/${{ env.OWNER }}/dbsched:${{ env.VERSION }}

      - name: Push the chart, pointed at that image
        run: |
          yq --inplace '.image.registry = env(REGISTRY) | .image.repository = env(OWNER) + "/dbsched"' \
            charts/dbsched/values.yaml
          helm package charts/dbsched --destination dist
          helm push "dist/dbsched-$VERSION.tgz" "oci://$REGISTRY/$OWNER/charts"

      - name: Publish the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/* crds/*.yaml --generate-notes
