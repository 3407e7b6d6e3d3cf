use tempfile::{NamedTempFile, TempDir};

use super::process::{Answer, Process};

/// The tenants `alice` and `bob`, whose keys are their names.
pub struct Tenants {
    policy: NamedTempFile,
    keys: TempDir,
}

impl Tenants {
    pub fn new(limits: &str) -> Self {
        let (policy, keys) = (NamedTempFile::new().unwrap(), TempDir::new().unwrap());
        let list = format!("tenants: [{{name: alice, limits: {limits}}}, {{name: bob}}]");
        std::fs::write(&policy, list).unwrap();
        for name in ["alice", "bob"] {
            std::fs::write(keys.path().join(name), name).unwrap();
        }
        Self { policy, keys }
    }

    pub fn args(&self) -> Vec<&str> {
        let [policy, keys] = [self.policy.path(), self.keys.path()].map(|it| it.to_str().unwrap());
        vec!["--policy", policy, "--api-keys-dir", keys, "--admin-port", "0"]
    }
}

impl Process {
    pub async fn ask_as(&self, tenant: &str, body: &serde_json::Value) -> Answer {
        self.send("POST /completion", &[("x-api-key", tenant)], body).await
    }

    pub async fn admin_metric(&self, name: &str) -> f64 {
        let admin = self.logged("the admin port is ").unwrap();
        let page = Answer::of(&admin, "GET /metrics", &[], &().into()).await.text().await;
        let name = format!("penstock_gateway_{name} ");
        page.lines().find_map(|line| line.strip_prefix(&name)).unwrap().parse().unwrap()
    }
}
