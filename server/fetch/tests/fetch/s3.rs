use std::fs;

use penstock_model::Model;

use super::real_server::RealServer;
use super::stub::{Reply, Stub};
use super::{User, contents, sha256, write_folder};

#[test]
fn a_real_server_gives_a_file_and_a_folder_to_the_right_keys_alone() {
    let root = tempfile::tempdir().unwrap();
    let bucket = root.path().join("models");
    write_folder(&bucket.join("team/tiny"));
    for name in ["team/a b+c.gguf", "team/d.gguf"] {
        fs::write(bucket.join(name), contents(name)).unwrap();
    }
    let args = ["serve", "s3", root.path().to_str().unwrap(), "--auth-key", "reader,secret"];
    let server = RealServer::start("rclone", &args, "--addr");
    let user = User::new().with("AWS_ENDPOINT_URL", &format!("http://{}", server.address));
    let file = "s3://models/team/a b+c.gguf";
    user.is_refused(file, "it needs credentials");
    let user = user.with("AWS_ACCESS_KEY_ID", "reader");
    user.is_refused(file, "set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
    user.with("AWS_SECRET_ACCESS_KEY", "wrong").is_refused(file, "SignatureDoesNotMatch");

    let user = user.with("AWS_SECRET_ACCESS_KEY", "secret\n");
    assert_eq!(
        user.pull(file).uri,
        format!("{file}#sha256={}", sha256(&contents("team/a b+c.gguf")))
    );
    let folder = user.pull("s3://models/team/tiny/");
    Model::open(folder.path.as_ref().unwrap()).unwrap();
    assert_eq!(folder.sha256, user.pull(bucket.join("team/tiny").to_str().unwrap()).sha256);
    user.is_refused("s3://models/team", "add one of these files to the URI: a b+c.gguf, d.gguf");
    user.is_refused("s3://models/team/none.gguf", "the object does not exist");
    user.is_refused("s3://other/tiny", "the bucket does not exist");
    user.is_refused("s3://models/../x.gguf", "is not of the form");
    user.is_refused(&format!("s3://models/team/tiny#sha256={}", sha256(b"")), "not the pinned one");
    fs::write(bucket.join("team/tiny/sentence_bert_config.json"), "{}").unwrap();
    let elsewhere = tempfile::tempdir().unwrap();
    let cold = user.with("HF_HOME", elsewhere.path().to_str().unwrap()).pull(&folder.uri);
    assert!(cold.path != folder.path && cold.sha256 == folder.sha256);
    assert!(!cold.path.unwrap().join("sentence_bert_config.json").exists(), "no pin covers it");
    drop(server);
    assert_eq!(user.fetcher.locate(&folder.uri).ok(), folder.path);
}

#[test]
fn with_no_credentials_the_request_is_anonymous_and_no_other_host_is_asked() {
    let bucket = Stub::start(|request| Reply::file(&contents("a"), request.start()));
    // Any request for another host would arrive here.
    let proxy = Stub::start(|_| Reply::new(403, ""));
    let user = User::new().with("ALL_PROXY", &proxy.url).with("NO_PROXY", &bucket.address);
    user.with("AWS_ENDPOINT_URL_S3", &bucket.url).pull("s3://public/a.gguf");
    for request in bucket.requests() {
        assert_eq!((&*request.path, request.header("authorization")), ("/public/a.gguf", None));
    }
    assert_eq!(proxy.requests().len(), 0);
}

fn sts_error(code: &str) -> String {
    format!(
        "<ErrorResponse><Error><Code>{code}</Code><Message>No.</Message></Error></ErrorResponse>"
    )
}

#[test]
fn a_web_identity_is_exchanged_once_for_a_session() {
    let service = Stub::start(|request| match &*request.method {
        "POST" if request.body.contains("WebIdentityToken=a.b.c") => Reply::new(
            200,
            "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult>\
             <Credentials><AccessKeyId>ID</AccessKeyId><SecretAccessKey>S</SecretAccessKey>\
             <SessionToken>\n SESSION\n</SessionToken>\
             <Expiration>2999-01-01T00:00:00Z</Expiration></Credentials>\
             </AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>",
        ),
        "POST" if request.body.contains("WebIdentityToken=unlucky") => {
            Reply::new(400, sts_error("IDPCommunicationError"))
        }
        "POST" => Reply::new(400, sts_error("InvalidIdentityToken")),
        _ => Reply::file(&contents("a"), request.start()),
    });
    let user =
        User::new().with("AWS_ENDPOINT_URL", &service.url).with("AWS_ROLE_ARN", "arn:reader");
    let token = user.home.path().join("identity");
    let user = user.with("AWS_WEB_IDENTITY_TOKEN_FILE", token.to_str().unwrap());
    user.is_refused("s3://b/a.gguf", "AWS_WEB_IDENTITY_TOKEN_FILE: cannot read");
    fs::write(&token, "stale").unwrap();
    user.is_refused("s3://b/a.gguf", "may not assume arn:reader (InvalidIdentityToken)");
    fs::write(&token, "unlucky").unwrap();
    user.must_wait("s3://b/a.gguf", "IDPCommunicationError");
    user.with("ALL_PROXY", "socks://a").is_refused("s3://b/a.gguf", "ALL_PROXY must be");
    service.requests();

    fs::write(&token, "a.b.c\n").unwrap();
    user.pull("s3://b/a.gguf");
    let requests = service.requests();
    assert!(requests.len() == 3 && requests[0].body.contains("RoleArn=arn%3Areader"));
    for part in ["X-Amz-Credential=ID%2F", "X-Amz-Security-Token=SESSION&"] {
        assert!(requests[1..].iter().all(|request| request.path.contains(part)), "{part}");
    }
}

#[test]
fn the_endpoint_of_a_bucket_never_gets_the_token_of_a_web_identity() {
    let bucket = Stub::start(|request| Reply::file(&contents("a"), request.start()));
    // Any request for another host arrives here, and goes no further.
    let proxy = Stub::start(|_| Reply::new(403, ""));
    let user = User::new().with("ALL_PROXY", &proxy.url).with("NO_PROXY", &bucket.address);
    let token = user.home.path().join("identity");
    fs::write(&token, "a.b.c").unwrap();
    let user = user.with("AWS_WEB_IDENTITY_TOKEN_FILE", token.to_str().unwrap());
    let user = user.with("AWS_ROLE_ARN", "arn:reader").with("AWS_ENDPOINT_URL_S3", &bucket.url);
    assert!(user.fetcher.pull("s3://b/a.gguf").is_err());
    assert!(proxy.requests()[0].path.starts_with("sts.") && bucket.requests().is_empty());
}

#[test]
fn a_listing_is_read_to_its_end_and_its_names_stay_in_their_folder() {
    let bucket = Stub::start(|request| {
        let page = |key: &str, more: &str| {
            let namespace = "http://s3.amazonaws.com/doc/2006-03-01/";
            let entry = format!("<Contents><Key>{key}</Key></Contents>");
            Reply::new(
                200,
                format!("<ListBucketResult xmlns=\"{namespace}\">{entry}{more}</ListBucketResult>"),
            )
        };
        match &request.path {
            path if path.starts_with("/far/") => {
                Reply::new(301, "").with("x-amz-bucket-region", "eu-west-1")
            }
            path if path.contains("continuation-token=next") => page("m/a.gguf", ""),
            path if path.contains("list-type") => {
                page("m/../../out.gguf", "<NextContinuationToken>next</NextContinuationToken>")
            }
            _ => Reply::file(&contents("a"), request.start()),
        }
    });
    let user = User::new().with("AWS_ENDPOINT_URL", &bucket.url);
    assert!(user.pull("s3://b/m").path.unwrap().ends_with("a.gguf"));
    user.is_refused("s3://far/a.gguf", "set AWS_REGION=eu-west-1");
}

#[test]
fn an_empty_or_archived_object_is_not_taken_for_a_passing_fault_or_a_bad_key() {
    let bucket = Stub::start(|request| match &*request.path {
        "/b/cold.gguf" => Reply::new(403, "<Error><Code>InvalidObjectState</Code></Error>"),
        _ if request.is_probe() => Reply::new(416, "<Error><Code>InvalidRange</Code></Error>"),
        _ => Reply::new(200, "").with("etag", "a"),
    });
    let user = User::new().with("AWS_ENDPOINT_URL", &bucket.url);
    assert_eq!(user.pull("s3://b/empty.gguf").bytes, 0);
    user.is_refused("s3://b/cold.gguf", "restore it");
}

#[test]
fn a_listing_spells_a_space_as_amazon_does() {
    let bucket = Stub::start(|request| match &request.path {
        path if path.contains("list-type") => Reply::new(
            200,
            "<ListBucketResult xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">\
             <EncodingType>url</EncodingType>\
             <Contents><Key>my+models/a+b%2Bc.gguf</Key></Contents></ListBucketResult>",
        ),
        path if path == "/b/my%20models/a%20b%2Bc.gguf" => Reply::new(200, contents("a")),
        _ => Reply::new(404, ""),
    });
    let user = User::new().with("AWS_ENDPOINT_URL", &bucket.url);
    assert_eq!(user.read("s3://b/my models"), contents("a"));
}
