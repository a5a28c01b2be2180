#!/usr/bin/env bash
# Checks that "go install" would work if the commit that is checked out were published as VERSION.
# The tag is made in a clone, which stands in for GitHub.
set -euo pipefail
cd "$(dirname "$0")/.."

version=${1:?usage: deploy/check-install.sh VERSION, such as v1.2.0}
module=github.com/braidmq/braidmq

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
git clone --quiet --bare . "$work/clone"
git -C "$work/clone" update-ref "refs/tags/$version" "$(git rev-parse HEAD)"

# A module cache of its own keeps the unpublished version out of the real one, which only lends it
# the dependencies.
proxies="file://$(go env GOMODCACHE)/cache/download,$(go env GOPROXY)"
GIT_ALLOW_PROTOCOL=file GIT_CONFIG_COUNT=1 \
  GIT_CONFIG_KEY_0="url.file://$work/clone.insteadOf" GIT_CONFIG_VALUE_0="https://$module" \
  GOPRIVATE=$module GOPROXY=$proxies GOMODCACHE=$work/modules GOBIN=$work/bin CGO_ENABLED=0 \
  go install -trimpath -modcacherw "$module/cmd/braidmq@$version"

installed=$("$work/bin/braidmq" version)
echo "$installed"
if [[ $installed != "braidmq $version "* ]]; then
  echo "the installed binary does not call itself $version" >&2
  exit 1
fi
