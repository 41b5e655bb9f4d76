//! The flags that say where, and how, a registry is asked for tags.

#[derive(clap::Args, Default)]
pub struct Registries {
    /// A registry to ask for tags over plain HTTP; can be repeated
    #[arg(long, value_name = "HOST[:PORT]")]
    insecure_registry: Vec<String>,
    /// Ask a mirror for the tags of a registry or path, as in quay.io=mirror.example/quay; can be
    /// repeated
    #[arg(long, value_name = "SOURCE=MIRROR", value_parser = parse_mirror)]
    registry_mirror: Vec<Mirror>,
}

#[derive(Clone)]
struct Mirror {
    /// A registry, or a path in one.
    source: String,
    /// What takes the place of `source` in the name of a repository.
    replacement: String,
}

fn parse_mirror(text: &str) -> Result<Mirror, &'static str> {
    const USAGE: &str = "write SOURCE=MIRROR, each as HOST[:PORT][/PATH] with no scheme";
    let location = |text: &str| {
        let text = text.trim().trim_end_matches('/');
        if text.is_empty() || text.contains("://") {
            Err(USAGE)
        } else {
            Ok(text.to_owned())
        }
    };
    let (source, replacement) = text.split_once('=').ok_or(USAGE)?;
    Ok(Mirror {
        source: location(source)?,
        replacement: location(replacement)?,
    })
}

impl Mirror {
    /// What follows `source` in `repository`. `None` if this is no mirror of that repository.
    fn rest_of<'a>(&self, repository: &'a str) -> Option<&'a str> {
        repository
            .strip_prefix(&self.source)
            .filter(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

impl Registries {
    /// Where to ask about `repository`. The mirror with the longest source wins.
    pub(super) fn locate(&self, repository: &str) -> String {
        let fitting = self
            .registry_mirror
            .iter()
            .filter_map(|mirror| Some((mirror, mirror.rest_of(repository)?)));
        match fitting.min_by_key(|(_, rest)| rest.len()) {
            Some((mirror, rest)) => format!("{}{rest}", mirror.replacement),
            None => repository.into(),
        }
    }

    pub(super) fn scheme_of(&self, host: &str) -> &'static str {
        if self
            .insecure_registry
            .iter()
            .any(|insecure| insecure == host)
        {
            "http"
        } else {
            "https"
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_closest_mirror_is_asked() {
        let mirrors = ["q.example=m.example/q/", "q.example/org=n.example:5000"]
            .map(|flag| parse_mirror(flag).unwrap());
        let registries = Registries {
            insecure_registry: Vec::new(),
            registry_mirror: mirrors.into(),
        };
        let found = ["q.example/org/os", "q.example/organ/os", "q.example.com/os"]
            .map(|repository| registries.locate(repository));
        assert_eq!(
            found,
            [
                "n.example:5000/os",
                "m.example/q/organ/os",
                "q.example.com/os"
            ]
        );
        assert!(
            ["q.example", "=m", "q.example=https://m.example"]
                .iter()
                .all(|flag| parse_mirror(flag).is_err())
        );
    }
}
