#!/usr/bin/env bash
# Pushes the coordinator's image, the image of the packages and the chart, each signed and with its bill of materials.
# Each directory holds what dist.sh has made for one architecture.
#
# COSIGN_KEY is what `cosign sign --key` takes, and with it nothing but the registry is contacted. Without it, a job of
# GitHub Actions signs as its workflow, which is recorded in Sigstore's public log.
source "$(dirname "$0")/common.sh"
(($# >= 2)) || die "usage: release.sh REGISTRY DIST_DIRECTORY..."
registry=${1%/}
shift
[[ $registry =~ ^[a-zA-Z0-9.-]+(:[0-9]+)?(/[a-z0-9._-]+)*$ ]] ||
    die "\"$registry\" is no registry; write it as REGISTRY=registry.example.com/infra, with no scheme, tag or capital in its path"
need jq skopeo
cosign=$("$packaging/tool.sh" cosign) helm=$("$packaging/tool.sh" helm)

if [[ -n ${COSIGN_KEY:-} ]]; then
    signer=(--key "$COSIGN_KEY" --use-signing-config=false --tlog-upload=false)
    "$cosign" public-key --key "$COSIGN_KEY" >/dev/null ||
        die "cosign cannot use the key $COSIGN_KEY; its password goes in COSIGN_PASSWORD"
elif [[ -n ${ACTIONS_ID_TOKEN_REQUEST_URL:-} ]]; then
    signer=()
else
    die "set COSIGN_KEY to the key to sign with; \`cosign generate-key-pair\` makes one"
fi

declare -A dists
for dist; do
    [[ -f $dist/SHA256SUMS ]] || die "$dist has no SHA256SUMS; \`make dist\` fills it"
    (cd "$dist" && sha256sum --check --quiet SHA256SUMS) || die "$dist has changed since \`make dist\`"
    deb=$(grep --only-matching "bootc-rollout_$version-1_[a-z0-9]*" "$dist/SHA256SUMS") ||
        die "$dist is not of the version $version"
    [[ ! -v dists[${deb##*_}] ]] || die "two of the directories are for ${deb##*_}"
    dists[${deb##*_}]=$dist
done
mapfile -t architectures < <(printf '%s\n' "${!dists[@]}" | sort)

# Adds the archive $3, which is for the architecture $2, to the images of the name $1.
gather() {
    mkdir -p "$scratch/$1"
    tar --extract --file "$3" --directory "$scratch/$1"
    jq --arg architecture "$2" '.manifests[0] | del(.annotations) | .platform = {os: "linux", $architecture}' \
        "$scratch/$1/index.json" >>"$scratch/$1.manifests"
}

# Whether the registry has this version of the name $1. Its manifest is then in the file "known". Registries differ in
# how they say that a repository is new, and some say that access is denied.
is_out() {
    skopeo inspect --raw "docker://$registry/$1:$version" >"$scratch/known" 2>"$scratch/log" && return
    grep --quiet --ignore-case --extended-regexp '(manifest|name) unknown|not found|denied|unauthorized' "$scratch/log" ||
        die "cannot tell whether $registry/$1:$version exists: $(cat "$scratch/log")"
    return 1
}

refuse_to_move() {
    die "$registry/$1:$version exists, with other content or architectures; release another version, or delete that tag"
}

# Makes one index of the images of the name $1, and prints its digest. A version that is out stays as it is.
make_index() {
    local layout=$scratch/$1 index=$scratch/$1.index kind=application/vnd.oci.image.index.v1+json digest
    jq --slurp --arg mediaType "$kind" '{schemaVersion: 2, $mediaType, manifests: .}' "$scratch/$1.manifests" >"$index"
    digest=$(sha256sum <"$index" | cut -d' ' -f1)
    cp "$index" "$layout/blobs/sha256/$digest"
    jq --null-input --arg mediaType "$kind" --arg digest "sha256:$digest" --argjson size "$(stat -c %s "$index")" \
        '{schemaVersion: 2, manifests: [{$mediaType, $digest, $size}]}' >"$layout/index.json"
    if is_out "$1"; then
        cmp --quiet "$index" "$scratch/known" || refuse_to_move "$1"
    fi
    echo "sha256:$digest"
}

# Pushes the index of the name $1 by its digest $2, with the bills that follow. It gets its tag only once it is signed.
publish() {
    local copy=(quietly skopeo copy --all --preserve-digests "oci:$scratch/$1")
    "${copy[@]}" "docker://$registry/$1@$2"
    sign "$@" >"$scratch/signed"
    "${copy[@]}" "docker://$registry/$1:$version"
    cat "$scratch/signed"
}

quietly() {
    "$@" >"$scratch/log" 2>&1 || die "\`${1##*/} $2\` failed: $(cat "$scratch/log")"
}

# Signs the artefact $1 by its digest $2, and attaches each bill of materials that follows.
sign() {
    local reference=$registry/$1@$2 bill
    quietly "$cosign" sign --yes --recursive "${signer[@]}" "$reference"
    for bill in "${@:3}"; do
        quietly "$cosign" attest --yes "${signer[@]}" --type cyclonedx --predicate "$bill" "$reference"
    done
    echo "$registry/$1:$version@$2"
}

coordinator=bootc-rollout-coordinator packages=bootc-rollout-packages
coordinator_bills=() package_bills=()
for target in "${architectures[@]}"; do
    dist=${dists[$target]}
    "$packaging/packages-image.sh" "$dist" "$target" "$scratch/packages.tar"
    gather "$packages" "$target" "$scratch/packages.tar"
    gather "$coordinator" "$target" "$dist/$coordinator-$version-$target.oci.tar"
    package_bills+=("$dist/bootc-rollout-$version-$target.cdx.json")
    coordinator_bills+=("$dist/$coordinator-$version-$target.cdx.json")
done
packages_digest=$(make_index "$packages")
coordinator_digest=$(make_index "$coordinator")

# The chart names that image by digest, so its signature covers all that it runs.
tar --extract --file "$1/bootc-rollout-chart-$version.tgz" --directory "$scratch"
sed --in-place "s|^  repository: .*|  repository: $registry/$coordinator|; s|^  digest: .*|  digest: $coordinator_digest|" \
    "$scratch/bootc-rollout/values.yaml"
archive "$scratch" bootc-rollout | gzip --no-name >"$scratch/chart.tgz"
# Helm writes this time into the manifest.
touch --date="@$SOURCE_DATE_EPOCH" "$scratch/chart.tgz"
if is_out charts/bootc-rollout; then
    [[ $(jq --raw-output '.layers[0].digest' "$scratch/known") == sha256:$(sha256sum <"$scratch/chart.tgz" | cut -d' ' -f1) ]] ||
        refuse_to_move charts/bootc-rollout
fi

publish "$packages" "$packages_digest" "${package_bills[@]}"
publish "$coordinator" "$coordinator_digest" "${coordinator_bills[@]}"
# The chart comes last. Helm can push only with the tag, so after a failure to sign it, run this again.
quietly "$helm" push "$scratch/chart.tgz" "oci://$registry/charts"
chart_digest=$(sed -n 's/^Digest: //p' "$scratch/log")
[[ -n $chart_digest ]] || die "helm named no digest: $(cat "$scratch/log")"
jq --null-input --arg name "$coordinator" --arg version "$version" --arg digest "$coordinator_digest" \
    --arg repository "$registry/$coordinator" \
    '{type: "container", $name, $version, purl: "pkg:oci/\($name)@\($digest | @uri)?repository_url=\($repository | @uri)"}' |
    bill_of_materials bootc-rollout-chart >"$scratch/chart.cdx.json"
sign charts/bootc-rollout "$chart_digest" "$scratch/chart.cdx.json"
