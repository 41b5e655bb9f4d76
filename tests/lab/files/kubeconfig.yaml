apiVersion: v1
kind: Config
clusters:
- name: lab
  cluster:
    certificate-authority-data: {authority}
    server: https://{address}:6443
users:
- name: lab
  user:{credentials}
contexts:
- name: lab
  context:
    cluster: lab
    user: lab
current-context: lab
