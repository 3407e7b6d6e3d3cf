use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::body::Body;
use futures::future::join_all;
use futures::{StreamExt, join, stream};
use penstock_testkit::{Encoding, Recording};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, copy};
use tokio::net::{TcpListener, TcpStream};

use crate::requests::{Case, Heard, cases};
use crate::support::{
    Answer, Managed, Mock, Process, assert_mentions, endless, merged, model, server, soon,
};

pub const RESUMES: &str = "penstock_gateway_resumes_total";
const RUNNING: &str = "llamacpp:requests_processing";

#[tokio::test]
async fn a_hundred_streams_outlive_servers_that_are_killed_under_them() {
    let model = model(1);
    let roomy = ["-np", "128", "-kvu", "-c", "65536"];
    let servers = join_all((0..4).map(|_| server(&model, &roomy))).await;
    let urls: Vec<_> = servers.iter().map(|server| &*server.url).collect();
    let (gateway, cases) = (Process::gateway(&urls, &[]).await, cases(100));

    // One dies in each round. A stream that is still starting when two die looks like their cause.
    for doomed in &servers[..3] {
        let events = Cell::new(0);
        let count = || {
            events.set(events.get() + 1);
            if events.get() == 2000 {
                doomed.signal("KILL");
            }
        };
        let hear =
            async |case: &Case| Heard::from(gateway.post(case.path, &case.body).await, count).await;
        let heard = join_all(cases.iter().map(hear)).await;

        let pairs = heard.iter().zip(&cases);
        join_all(pairs.map(|(heard, case)| heard.assert_undisturbed(case, &servers[3]))).await;
        assert!(heard[60..75].iter().all(|call| call.events.concat().contains("walk")));
    }
    let resumes = gateway.metric(RESUMES).await;
    assert!(resumes >= 20.0, "only {resumes} streams were caught in the middle");
    println!("{resumes} resumes");
}

/// Makes `first` the only server while `body` starts, then offers `next`.
async fn begin(managed: &Managed, first: &Process, next: &Value, case: &Case) -> Answer {
    managed.assign(&json!({"upstreams": [{"url": first.url}]})).await;
    let mut answer = managed.gateway.post(case.path, &case.body).await;
    for _ in 0..5 {
        answer.event().await.unwrap();
    }
    managed.assign(&json!({"upstreams": [next]})).await;
    managed.gateway.wait_for_ready(next["url"].as_str().unwrap()).await;
    answer
}

#[tokio::test]
async fn a_stream_that_gets_further_outlives_one_server_after_another() {
    let (model, managed) = (model(1), Managed::start(&[]).await);
    let servers = join_all((0..3).map(|_| server(&model, &[]))).await;
    let body = merged(&endless(), &json!({"seed": 1}));
    managed.assign(&json!({"upstreams": [{"url": servers[0].url}]})).await;
    let (mut answer, mut heard) = (managed.gateway.post("/completion", &body).await, Vec::new());
    let mut made = 0;
    for (resumes, server) in servers.iter().enumerate() {
        // Well beyond all that the dead server can have sent.
        while heard.len() < made + 300 || managed.gateway.metric(RESUMES).await < resumes as f64 {
            heard.push(answer.event().await.unwrap());
        }
        let Some(next) = servers.get(resumes + 1) else { break };
        managed.assign(&json!({"upstreams": [{"url": server.url}, {"url": next.url}]})).await;
        made = server.metric("llamacpp:tokens_predicted_total").await as usize;
        server.signal("KILL");
    }
    let mut direct = servers[2].post("/completion", &body).await;
    for event in heard {
        assert_eq!(Some(event), direct.event().await);
    }
}

/// A way to `server` that breaks the first connection to carry many bytes, unless one `has_broken`.
pub async fn fragile(server: &Process, has_broken: Arc<AtomicBool>) -> String {
    const BYTES: u64 = 6000;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let address = server.url.trim_start_matches("http://").to_owned();
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let Ok(mut far) = TcpStream::connect(&address).await else { return };
            let has_broken = has_broken.clone();
            tokio::spawn(async move {
                let ((mut asked, mut answer), (mut answered, mut ask)) =
                    (near.split(), far.split());
                let back = async {
                    let count = copy(&mut (&mut answered).take(BYTES), &mut answer).await;
                    if count.is_ok_and(|it| it == BYTES) && has_broken.swap(true, Ordering::Relaxed)
                    {
                        let _ = copy(&mut answered, &mut answer).await;
                    }
                };
                tokio::select! { _ = copy(&mut asked, &mut ask) => {}, () = back => {} }
            });
        }
    });
    url
}

#[tokio::test]
async fn a_stream_from_recurrent_latent_or_windowed_layers_is_resumed_exactly() {
    let body = merged(&endless(), &json!({"prompt": vec![70; 60], "n_predict": 80}));
    let case = Case { path: "/completion", body };
    for name in Recording::OF_EACH_KIND {
        let (model, args) = (Recording::named(name).gguf(Encoding::F32).temp(), ["-c", "256"]);
        let (one, other) = join!(server(&model, &args), server(&model, &args));
        let has_broken = Arc::<AtomicBool>::default();
        let urls = join!(fragile(&one, has_broken.clone()), fragile(&other, has_broken));
        let gateway = Process::gateway(&[&urls.0, &urls.1], &[]).await;
        let heard = Heard::from(gateway.post(case.path, &case.body).await, || {}).await;
        heard.assert_undisturbed(&case, &one).await;
        assert_eq!(gateway.metric(RESUMES).await, 1.0, "{name}");
    }
}

#[tokio::test]
async fn a_server_that_could_give_other_text_ends_the_stream_with_an_error() {
    let (ours, other) = (model(1), model(2));
    let chat = json!({"messages": [{"role": "user", "content": "a"}], "max_tokens": 1 << 19});
    let messages = Case { path: "/v1/messages", body: merged(&endless(), &chat) };
    let native = Case { path: "/completion", body: endless() };
    for (model, args, revision, case, cause) in [
        (&other, &[][..], "", &native, "another model"),
        (&ours, &["--repeat-last-n", "9"], "", &native, "another model"),
        (&ours, &["-ctk", "f32"], "", &messages, "another model"),
        (&ours, &[], "newer", &native, "same revision"),
    ] {
        let (first, next, managed) =
            join!(server(&ours, &[]), server(model, args), Managed::start(&[]));
        let offer = json!({"url": next.url, "revision": revision});
        let answer = begin(&managed, &first, &offer, case).await;
        drop(first);
        let last = Heard::from(answer, || {}).await.events.pop().unwrap();
        assert_mentions(&last, cause);
        let start =
            if case.path == "/completion" { r#"data: {"error":"# } else { "event: error\n" };
        assert!(last.starts_with(start), "{last}");
        assert_eq!(next.metric("llamacpp:tokens_predicted_total").await, 0.0);
        assert_eq!(managed.gateway.metric("penstock_gateway_lost_streams_total").await, 1.0);
    }
}

#[tokio::test]
async fn a_replay_that_gives_other_text_sends_none_of_it() {
    let server = server(&model(1), &[]).await;
    let body = merged(&endless(), &json!({"n_predict": 8}));
    let mut pin = json!({"version": 1, "seed": 5, "id": "a", "created": 1});
    let ask = async |pin: &Value| {
        server.send("POST /completion", &[("x-penstock-relay-pin", &pin.to_string())], &body).await
    };
    let fingerprint = ask(&pin).await.headers["x-penstock-relay-fingerprint"].clone();
    for updates in [3, 30] {
        let delivered = [json!({"answer": 0, "updates": updates, "digest": 1})];
        pin["resume"] =
            json!({"fingerprint": fingerprint.to_str().unwrap(), "delivered": delivered});
        let events = Heard::from(ask(&pin).await, || {}).await.events;
        assert_mentions(&events[0], "differs from what was delivered");
        assert_eq!(events[1..], [": relay failed"]);
    }
}

#[tokio::test]
async fn a_stream_leaves_a_server_that_has_gone_silent() {
    let model = model(1);
    let managed = Managed::start(&["--silence-timeout", "2"]).await;
    let (first, next) = join!(server(&model, &[]), server(&model, &[]));
    let case = Case { path: "/completion", body: endless() };
    let mut answer = begin(&managed, &first, &json!({"url": next.url}), &case).await;
    first.signal("STOP");
    let mut count = 0;
    while count == 0 || managed.gateway.metric(RESUMES).await == 0.0 {
        let event = answer.event().await.unwrap();
        let frame: Value = serde_json::from_str(&event["data: ".len()..]).unwrap();
        let now = frame["tokens_predicted"].as_u64().unwrap_or_else(|| panic!("{event}"));
        assert!(now > count, "token {now} came after {count}");
        count = now;
    }
    next.wait_for_metric(RUNNING, 1.0).await;
    drop(answer);
    next.wait_for_metric(RUNNING, 0.0).await;
}

#[tokio::test]
async fn an_unstreamed_request_is_sent_again_when_its_server_dies() {
    let model = model(1);
    let (first, next, managed) =
        join!(server(&model, &["-np", "1"]), server(&model, &[]), Managed::start(&[]));
    managed.assign(&json!({"upstreams": [{"url": first.url}]})).await;
    let _occupant = first.post("/completion", &endless()).await;
    let body = json!({"prompt": "a", "n_predict": 20, "ignore_eos": true, "seed": 3});
    let (answer, ()) = join!(managed.gateway.post("/completion", &body), async {
        first.wait_for_metric("llamacpp:requests_deferred", 1.0).await;
        first.signal("KILL");
        managed.assign(&json!({"upstreams": [{"url": next.url}]})).await;
    });
    let direct = next.post("/completion", &body).await.json().await;
    assert_eq!(answer.json().await["content"], direct["content"]);
}

fn breaking(first: &'static str) -> ([(&'static str, &'static str); 1], Body) {
    let cut = stream::once(async {
        tokio::task::yield_now().await;
        Err(std::io::Error::other("cut"))
    });
    let body = Body::from_stream(stream::iter([Ok(first)]).chain(cut));
    ([("content-type", "text/event-stream")], body)
}

#[tokio::test]
async fn a_foreign_stream_that_breaks_ends_with_an_error_after_its_last_whole_event() {
    let mock = Mock::start(async || breaking("data: 1\n\ndata: hal")).await;
    let gateway = Process::gateway(&[&mock.url], &[]).await;
    let events = Heard::from(gateway.post("/completion", &endless()).await, || {}).await.events;
    assert_eq!((events.len(), &*events[0], mock.requests()), (2, "data: 1", 1));
    assert_mentions(&events[1], "cannot go on exactly");
}

#[tokio::test]
async fn an_event_is_whole_after_any_line_ending_and_is_news_even_after_a_comment() {
    for sent in [
        "data: 1\r\rdata: hal",
        "data: 1\r\n\r\ndata: hal\r\n",
        "data: 1\n\rdata: hal\r",
        ": note\ndata: 1\n\ndata: hal\n",
        "\u{feff}data: 1\n\ndata: hal",
    ] {
        let answer =
            move || async move { ([("content-type", "Text/Event-Stream")], breaking(sent).1) };
        let mock = Mock::start(answer).await;
        let gateway = Process::gateway(&[&mock.url], &[]).await;
        let heard = gateway.post("/completion", &endless()).await.text().await;
        let whole = heard.split_once(r#"data: {"error""#).map(|(before, _)| before);
        assert_eq!((whole, mock.requests()), (sent.split("data: hal").next(), 1), "{sent:?}");
    }
}

#[tokio::test]
async fn a_request_that_breaks_every_server_is_given_up() {
    let mock = Mock::start(async || breaking("{").1).await;
    let gateway = Process::gateway(&[&mock.url], &[]).await;
    assert_mentions(&gateway.post("/completion", &json!({})).await.error(502).await, "Two servers");
    assert_eq!(mock.requests(), 2);
}

#[tokio::test]
async fn sigterm_lets_a_request_in_flight_finish() {
    // The gateway exits with its last answer, so that waits until the admin port has given its own.
    let (assigned, is_assigned) = tokio::sync::watch::channel(false);
    let answer = move || {
        let mut is_assigned = is_assigned.clone();
        async move { is_assigned.wait_for(|it| *it).await.map_or("", |_| "{}") }
    };
    let (mock, mut managed) = join!(Mock::start(answer), Managed::start(&[]));
    managed.assign(&json!({})).await;
    let body = json!({});
    let (answer, ()) = join!(managed.gateway.post("/completion", &body), async {
        managed.gateway.wait_for_metric("penstock_gateway_requests_held", 1.0).await;
        managed.gateway.signal("TERM");
        let address = &managed.gateway.url["http://".len()..];
        soon("the port to close", async || std::net::TcpStream::connect(address).is_err()).await;
        managed.assign(&json!({"upstreams": [{"url": mock.url}]})).await;
        assigned.send_replace(true);
    });
    answer.json().await;
    assert!(managed.gateway.child.wait().unwrap().success());
}
