#!/usr/bin/env bash
# Makes a release of the commit that is checked out: dist/VERSION gets an archive for each
# platform, and their checksums. Needs Go, Git 2.29 or later, and sha256sum.
set -euo pipefail
cd "$(dirname "$0")/.."

version=${1-}
if [[ $# -ne 1 || ! $version =~ ^v[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.-]+)?$ ]]; then
  echo "usage: deploy/release.sh VERSION, such as v1.2.0 or v1.2.0-rc.1" >&2
  exit 2
fi
if ! git diff --quiet HEAD; then
  echo "the release would lack the changes that are not committed: commit or stash them" >&2
  exit 1
fi
if [[ -e dist/$version ]]; then
  echo "dist/$version exists: delete it, or give another version" >&2
  exit 1
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/source" "$work/out"
# Everything comes from the commit, so that no stray file, such as a secret, is shipped.
commit=$(git rev-parse HEAD)
git archive "$commit" | tar -x -C "$work/source"

for platform in linux/amd64 linux/arm64 darwin/amd64 darwin/arm64; do
  name=braidmq-$version-${platform/\//-}
  echo "$name"
  CGO_ENABLED=0 GOOS=${platform%/*} GOARCH=${platform#*/} go build -C "$work/source" -trimpath \
    -ldflags "-s -w -X github.com/braidmq/braidmq/internal/platform/release.stamp=$version" \
    -o "$work/braidmq" ./cmd/braidmq
  # Unlike tar, Git writes the same owners and times on every machine.
  git -c tar.umask=022 archive --prefix="$name/" --add-file="$work/braidmq" -o "$work/out/$name.tar.gz" \
    "$commit" LICENSE README.md docs deploy ':!deploy/*_test.*' ':!deploy/*.sh'
done

(cd "$work/out" && sha256sum -- *.tar.gz >SHA256SUMS)
mkdir -p dist
mv "$work/out" "dist/$version"
echo "the release is in dist/$version"
