use super::*;

fn load(files: &[(&str, &[u8])]) -> Result<Config, String> {
    let root = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    let result = Config::load(&["usr", "etc", "run"].map(|name| root.path().join(name)));
    result.map_err(|error| {
        error
            .to_string()
            .replace(&format!("{}/", root.path().display()), "")
    })
}

#[test]
fn the_shipped_file_sets_nothing_and_its_comments_show_real_keys() {
    let shipped = include_str!("../../../config/agent.toml");
    assert_eq!(
        load(&[("usr/agent.toml", shipped.as_bytes())]),
        Ok(Config::default())
    );
    let keys = shipped
        .lines()
        .filter_map(|line| line.strip_prefix('#').filter(|rest| !rest.starts_with(' ')));
    let config = load(&[(
        "usr/agent.toml",
        keys.collect::<Vec<_>>().join("\n").as_bytes(),
    )])
    .unwrap();
    assert_eq!(
        (config.node_name.as_deref(), config.impersonate),
        (Some("node-1"), Config::default().impersonate)
    );
}

#[test]
fn a_later_file_wins_key_by_key() {
    let config = load(&[
        ("usr/agent.toml", b"kubeconfig = '/usr'\nnode_name = 'usr'"),
        ("usr/agent.d/9.toml", b"node_name = 'fragment'"),
        ("usr/agent.d/hidden.toml", b"kubeconfig = '/hidden'"),
        ("etc/agent.toml", b"node_name = 'etc'"),
        ("etc/agent.d/hidden.toml", b""),
        ("etc/agent.d/old.toml.rpmsave", b"nonsense"),
        ("run/agent.d/1.toml", b"impersonate = ''"),
    ]);
    let expected = Config {
        kubeconfig: Some("/usr".into()),
        node_name: Some("etc".into()),
        impersonate: None,
        ..Config::default()
    };
    assert_eq!(config, Ok(expected));
}

#[test]
fn a_later_list_replaces_an_earlier_one_and_leaves_the_other_hooks() {
    let Config { policy, .. } = load(&[
        (
            "usr/agent.toml",
            b"allowed_operations = ['a.service']\nhooks = {health = ['b.service'], before_drain = ['c.service']}",
        ),
        ("etc/agent.toml", b"allowed_repositories = ['r.example:5000', 'r.example/os/']\nhooks.before_drain = []"),
    ])
    .unwrap();
    assert_eq!(Vec::from_iter(policy.units()), ["b.service", "a.service"]);
    assert!(
        policy.allows_repository("r.example/os/edge")
            && !policy.allows_repository("r.example/other")
    );
    let nothing = load(&[("etc/agent.toml", b"allowed_repositories = []")]).unwrap();
    assert!(!nothing.policy.allows_repository("r.example/os"));
}

#[test]
fn crlf_and_a_byte_order_mark_change_nothing() {
    let clean = load(&[("etc/agent.toml", b"# note\nnode_name = \"a\"\n")]).unwrap();
    assert_eq!(
        load(&[(
            "etc/agent.toml",
            b"\xef\xbb\xbf# note\r\nnode_name = \"a\"\r\n"
        )]),
        Ok(clean)
    );
}

#[test]
fn a_character_that_only_looks_right_is_named() {
    for (content, code) in [
        ("node_name =\u{a0}'a'", r"\u{a0}"),
        ("node_name = “a”", r"\u{201c}"),
    ] {
        let error = load(&[("etc/agent.toml", content.as_bytes())]).unwrap_err();
        assert!(
            error.starts_with("etc/agent.toml:1: node_name =") && error.contains(code),
            "{error}"
        );
    }
}

#[test]
fn an_error_names_file_line_and_key() {
    for (content, start) in [
        (
            &b"\nnodename = 'a'"[..],
            "etc/agent.toml:2: nodename: unknown field `nodename`, expected one of",
        ),
        (
            b"node_name = 7",
            "etc/agent.toml:1: node_name: invalid type: integer `7`, expected a string",
        ),
        (
            b"#\n\nnode_name = a",
            "etc/agent.toml:3: node_name = a: string values must be quoted",
        ),
        (
            b"node_name = 'A'",
            "etc/agent.toml:1: node_name: \"A\" is not a Node's name",
        ),
        (
            b"kubeconfig = 'k.conf'",
            "etc/agent.toml:1: kubeconfig: \"k.conf\" is not an absolute path",
        ),
        (
            b"node_name = 'a'\nnode_name = 'b'",
            "etc/agent.toml:2: node_name = 'b': duplicate key",
        ),
        (
            b"[hooks]\nbefore_drian = []",
            "etc/agent.toml:2: hooks.before_drian: unknown field",
        ),
        (
            b"[hooks]\nhealth = [\n'a.service',\n'b',\n]",
            "etc/agent.toml:4: hooks.health[1]: \"b\" is not a full unit name",
        ),
        (
            b"allowed_operations = ['a@.service']",
            "etc/agent.toml:1: allowed_operations[0]: \"a@.service\" is not",
        ),
        (
            b"allowed_repositories = ['r.example/os:v1']",
            "etc/agent.toml:1: allowed_repositories[0]: \"r.example/os:v1",
        ),
        (b"\xff\xfen\0", "etc/agent.toml: is not UTF-8"),
    ] {
        let error = load(&[("etc/agent.toml", content)]).unwrap_err();
        assert!(error.starts_with(start), "{error}");
    }
}
