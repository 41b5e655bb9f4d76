//! What a pull secret yields, and that no error quotes it.

use base64::prelude::{BASE64_STANDARD, Engine};
use bootc_rollout_api::credentials::Credentials;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

const KEY: &str = ".dockerconfigjson";

fn read(key: &str, value: &str) -> Result<Option<Credentials>, String> {
    let secret =
        json!({"metadata": {"name": "os-pull"}, "data": {key: BASE64_STANDARD.encode(value)}});
    Credentials::of(&serde_json::from_value(secret).expect("a Secret"))
}

#[test]
fn the_closest_entry_serves_a_repository_however_it_is_spelt() {
    let auths = json!({"auths": {
        "r.example": {"auth": BASE64_STANDARD.encode("all:a:b")},
        "r.example/team/": {"username": "team", "password": "c"},
        "https://index.docker.io/v1/": {"auth": "?", "username": "hub", "password": "d"},
        "empty.example": {},
    }});
    let credentials = read(KEY, &auths.to_string()).unwrap().unwrap();
    for (repository, login) in [
        ("r.example/os", Some(("all", "a:b"))),
        ("r.example/team/os", Some(("team", "c"))),
        ("r.example/teams/os", Some(("all", "a:b"))),
        ("docker.io/library/os", Some(("hub", "d"))),
        ("r.example.org/os", None),
        ("r.example:5000/os", None),
        ("empty.example/os", None),
    ] {
        assert_eq!(credentials.login(repository), login, "{repository}");
    }
    let own = ("r.example/team/os".into(), BASE64_STANDARD.encode("team:c"));
    assert!(
        credentials
            .encoded("r.example/team/os")
            .any(|entry| entry == own)
    );
}

#[test]
fn a_secret_may_hold_only_an_authority_and_one_of_another_kind_is_named() {
    assert!(read("ca.crt", "a certificate").unwrap().is_none());
    let error = read("password", "hunter2").err().unwrap();
    assert!(
        error.contains("os-pull has no key .dockerconfigjson") && !error.contains("hunter2"),
        "{error}"
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_error_quotes_the_secret(password in "[A-Z]{12}", shape in 0..4usize, cut in 1..20usize) {
        let whole = json!({"auths": {"r.example": {"username": "a", "password": password}}}).to_string();
        let shapes = [json!(password), json!({"auths": password}), json!({"auths": {"r.example": password}})];
        let text = shapes.get(shape).map_or(whole[..whole.len() - cut].into(), ToString::to_string);
        let error = read(KEY, &text).err().expect("it is refused");
        prop_assert!(error.contains("os-pull") && !error.contains(&password[..6]), "{}", error);
    }
}
