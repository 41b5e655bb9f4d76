#!/usr/bin/env bash
# Tests the Helm chart against config/cluster.
source "$(dirname "$0")/harness.sh"
helm=$("$packaging/tool.sh" helm)
kubectl=$(command -v kubectl /var/cache/bootc-rollout-lab/kubernetes-*/kubectl | tail -1) || die "kubectl is missing"
promtool=$(command -v promtool || echo /var/cache/bootc-rollout-lab/prometheus/usr/bin/promtool)
chart=$scratch/chart
# Helm remarks on every link that it follows.
cp --recursive --dereference "$packaging/chart" "$chart"

# Through kustomize, which sorts objects and keys and drops comments.
rendered() {
    mkdir -p "$scratch/rendered"
    "$helm" template bootc-rollout "$chart" "$@" >"$scratch/rendered/all.yaml"
    echo 'resources: [all.yaml]' >"$scratch/rendered/kustomization.yaml"
    "$kubectl" kustomize "$scratch/rendered"
}

helm_lint_finds_nothing() {
    "$helm" lint --strict --quiet "$chart"
    "$helm" lint --strict --quiet "$chart" --set bootstrap=true --set=monitoring.{podMonitor,alerts,dashboard}=true
}

the_default_values_give_config_cluster() {
    local manifests
    manifests=$("$kubectl" kustomize "$checkout/config/cluster")
    mentions "$manifests" "image: localhost/bootc-rollout-coordinator:$version"$'\n'
    same "$(rendered)" "$manifests"
}

the_chart_has_the_version_of_the_programs() {
    same "$(grep -i version: "$chart/Chart.yaml" | grep -v -e ^api -e ^kube)" "version: $version"$'\n'"appVersion: $version"
}

values_reach_the_deployment() {
    local digest
    digest=sha256:$(printf '%064d' 0)
    mentions "$(rendered --set "image.repository=example.com/c,image.tag=v9,image.digest=$digest,replicas=2" \
        --set 'imagePullSecrets={pull},insecureRegistries={a:1,b},extraArgs={--more},podAnnotations.note=here' \
        --set 'extraEnv[0].name=HTTPS_PROXY,extraEnv[0].value=proxy,webhookSecret=chat' \
        --set 'registryMirrors.q=m/q,openPage=true,webhookFormat=teams')" \
        '- --registry-mirror=q=m/q' '- --open-page' '- --webhook-format=teams' \
        "image: example.com/c:v9@$digest" 'replicas: 2' '- name: pull' '- --insecure-registry=a:1' \
        '- --insecure-registry=b' '- --more' 'note: here' '- name: HTTPS_PROXY' 'name: chat'
}

an_uninstall_keeps_the_crd_and_so_the_pools() {
    mentions "$("$helm" template "$chart" --show-only templates/crd.yaml)" 'helm.sh/resource-policy: keep'
}

the_right_to_list_pods_can_be_withheld() {
    # The right in kube-system stays, for the health of the control plane. So do those of the two roles for people.
    same "$(rendered | grep -c -- '- pods$') $(rendered --set judgeWorkloads=false | grep -c -- '- pods$')" "4 3"
    same "$(rendered --set judgeWorkloads=false | grep -c 'bootc-rollout-coordinator-pods' || true)" 0
}

the_right_to_taint_comes_with_its_policy() {
    mentions "$(rendered --set steerPods=true)" 'kind: ValidatingAdmissionPolicyBinding' 'name: bootc-rollout-steer-pods'
}

only_bootstrap_brings_a_privileged_pod_and_it_gets_no_rights() {
    local with
    same "$(rendered | grep -c privileged || true)" 0
    with=$(rendered --set 'bootstrap=true,image.repository=example.com/c,imagePullSecrets={pull}')
    mentions "$with" 'privileged: true' 'enforce: privileged'
    same "$(grep -c -e "image: example.com/c:$version" -e '- name: pull' <<<"$with")" 4
    same "$(grep -c 'enforce: restricted' <<<"$with")" 2
    same "$(grep -c '^kind: .*RoleBinding' <<<"$with")" "$(rendered | grep -c '^kind: .*RoleBinding')"
}

monitoring_brings_the_files_of_config_monitoring_with_their_templates_untouched() {
    local part rules=$scratch/rules.yaml monitoring=$checkout/config/monitoring
    part() { "$helm" template "$chart" --show-only templates/monitoring.yaml --set "monitoring.$1=true,monitoring.labels.release=ours"; }
    for part in podMonitor alerts dashboard; do
        same "$(part "$part" | grep -c -e '^kind:' -e 'release.*ours')" 2
    done
    mentions "$(part podMonitor)" 'kind: PodMonitor' 'honorLabels: true'
    mentions "$(part dashboard)" '"grafana_dashboard":"1"'
    same "$(part dashboard | sed -n 's/^  bootc-rollout.json: //p' | jq -r .)" "$(cat "$monitoring/dashboard.json")"
    part alerts | sed '1,/^spec:/d' >"$rules"
    sed "s|^rule_files: .*|rule_files: [$rules]|" "$monitoring/alerts.test.yaml" >"$scratch/rules.test.yaml"
    "$promtool" test rules "$scratch/rules.test.yaml" >/dev/null
}

wrong_values_and_our_own_namespaces_are_refused() {
    refuses replica "$helm" template "$chart" --set replica=2
    refuses digest "$helm" template "$chart" --set image.digest=latest
    refuses kube-system "$helm" template "$chart" --namespace bootc-rollout
}

values_that_ask_for_logs_on_the_page_are_told_where_the_logs_are() {
    refuses 'bootc-rollout explain' "$helm" template "$chart" --set showLogs=true
    refuses 'bootc-rollout explain' "$helm" template "$chart" --set 'extraArgs={--show-logs}'
    same "$(rendered --set showLogs=false)" "$(rendered)"
}

run_tests helm_lint_finds_nothing the_default_values_give_config_cluster the_chart_has_the_version_of_the_programs \
    values_reach_the_deployment the_right_to_list_pods_can_be_withheld the_right_to_taint_comes_with_its_policy \
    an_uninstall_keeps_the_crd_and_so_the_pools wrong_values_and_our_own_namespaces_are_refused \
    values_that_ask_for_logs_on_the_page_are_told_where_the_logs_are \
    only_bootstrap_brings_a_privileged_pod_and_it_gets_no_rights \
    monitoring_brings_the_files_of_config_monitoring_with_their_templates_untouched
