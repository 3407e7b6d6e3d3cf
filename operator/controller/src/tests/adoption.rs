//! Restores from backup, and pods that start while the operator is away.

use serde_json::json;

use super::cluster::WRONG;
use super::sim::{OLD_IMAGE, Sim};
use crate::objects::is_owned_by;

/// Lets it settle, and checks that no pod loses its traffic on the way.
fn settle_at_capacity(sim: &mut Sim) {
    let replicas = sim.world.replicas;
    sim.run_until(|sim| sim.traffic().len() < replicas);
    assert_eq!(sim.traffic().len(), replicas);
}

#[test]
fn a_restore_adopts_what_runs_with_no_gate_with_or_without_the_status() {
    for (image, keeps_status) in [("penstock:1", true), ("penstock:1", false), (OLD_IMAGE, false)] {
        let model = json!({"uri": "hf://a/b", "cache": {"size": "1Gi"}});
        let (mut sim, revision) =
            Sim::settled_on(image, &json!({"replicas": 2, "gateway": {}, "model": model}));
        let pods = sim.pod_names();
        (sim.upstream, sim.defaults.image) = (2, "penstock:2".into());
        sim.restore_from_backup(keeps_status.then(|| sim.world.status.clone()));
        settle_at_capacity(&mut sim);
        assert_eq!((sim.state(), sim.traffic()), (("Ready", "Serving"), vec![&*revision; 2]));
        assert_eq!((sim.pod_names(), sim.gates_run, sim.fetches_run), (pods, 1, 1));
        let (world, uid) = (&sim.world, &sim.world.owner.uid);
        assert!(world.claims.iter().all(|it| is_owned_by(it, uid)));
        assert!(world.config_maps.iter().all(|it| is_owned_by(it, uid)));
        assert!(world.deployments.iter().all(|it| is_owned_by(it, uid)));
    }
}

#[test]
fn an_old_backup_is_rolled_back_to_while_what_runs_serves() {
    let (mut sim, old) = Sim::serving(2);
    let (spec, status) = (sim.world.spec.clone(), sim.world.status.clone());
    sim.use_model("hf://owner/other");
    sim.settle();
    sim.edit(&spec);
    sim.restore_from_backup(Some(status));
    settle_at_capacity(&mut sim);
    assert_eq!(sim.traffic(), [&old; 2]);
}

#[test]
fn a_restore_does_not_bring_back_a_revision_that_has_drained() {
    let (mut sim, old) = Sim::serving(1);
    sim.use_model("hf://owner/other");
    sim.run_until(|sim| sim.replicas_of(&old) == Some(0));
    while sim.run_cluster() {}
    assert_eq!(sim.world.status.retiring_revisions, [old]);
    sim.restore_from_backup(None);
    sim.reconcile();
    let status = &sim.world.status;
    assert!(status.active_revision.is_some() && status.retiring_revisions.is_empty());
}

#[test]
fn pods_of_which_nothing_is_on_record_serve_until_a_revision_has_passed() {
    for (default, word) in [(OLD_IMAGE, None), ("penstock:2", None), ("penstock:2", Some([WRONG]))]
    {
        let (mut sim, old) = Sim::settled_on(OLD_IMAGE, &json!({"replicas": 2}));
        sim.world.config_maps.clear();
        sim.restore_from_backup(None);
        sim.defaults.image = default.into();
        sim.edit(&json!({"reversePrompts": word}));
        settle_at_capacity(&mut sim);
        assert_eq!(sim.traffic(), [&if word.is_some() { old } else { sim.wanted() }; 2]);
    }
}

#[test]
fn a_resource_that_is_deleted_and_made_again_inherits_nothing() {
    let (mut sim, _) = Sim::serving(1);
    sim.world.owner.uid = "another".into();
    sim.world.status = <_>::default();
    sim.reconcile();
    assert_eq!(
        (sim.state(), &sim.world.status.active_revision),
        (("Reconciling", "Fetching"), &None)
    );
}

#[test]
fn a_replaced_pod_serves_the_active_policy_without_the_operator() {
    let (mut sim, revision) = Sim::serving(2);
    sim.edit(&json!({"reversePrompts": [WRONG]}));
    sim.run_until(Sim::gate_is_running);
    sim.world.pods.clear();
    while sim.run_cluster() {}
    assert_eq!(sim.traffic(), [&revision; 2]);
}

#[test]
fn a_return_to_old_pods_under_a_new_policy_does_not_serve_their_old_one() {
    let (mut sim, _) = Sim::serving(1);
    sim.use_model("hf://owner/other");
    let active = sim.wanted();
    sim.run_until(|sim| sim.traffic() == [&active]);
    sim.edit(&json!({"model": {"uri": "hf://owner/repo"}, "reversePrompts": [WRONG]}));
    sim.run_until(|sim| sim.traffic() != [&active]);
    assert_eq!((sim.state(), sim.traffic()), (("Stalled", "GateFailed"), vec![&*active]));
}
