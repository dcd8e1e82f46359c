//! Stands between `object_store` and the network, to read the store's clock and to keep secrets out of errors.

use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};

/// The `Date` of the last response. The reader's own clock may be far from the one that dates objects.
pub type StoreClock = Arc<Mutex<Option<SystemTime>>>;

#[derive(Debug)]
pub struct Connector(pub StoreClock);

#[derive(Debug)]
struct Service {
    client: HttpClient,
    clock: StoreClock,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        #[expect(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds in seconds"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(Service { client, clock: self.0.clone() }))
    }
}

#[async_trait::async_trait]
impl HttpService for Service {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let response = self.client.execute(request).await?;
        let date = response.headers().get("date").and_then(|date| date.to_str().ok());
        if let Some(date) = date.and_then(|date| httpdate::parse_http_date(date).ok()) {
            *self.clock.lock().expect("nothing panics with it") = Some(date);
        }
        if response.status().is_success() {
            return Ok(response);
        }
        // S3 quotes the key's id and the session token when it refuses them.
        let (head, body) = response.into_parts();
        let code = error_code(&String::from_utf8_lossy(&body.bytes().await?));
        Ok(HttpResponse::from_parts(head, code.into()))
    }
}

fn error_code(body: &str) -> String {
    let code = body.split_once("<Code>").map_or("", |(_, rest)| rest);
    code.chars().take_while(char::is_ascii_alphanumeric).collect()
}

#[test]
fn only_the_code_of_a_refusal_is_kept() {
    let body =
        "<Error><Code>InvalidAccessKeyId</Code><AWSAccessKeyId>AKIA</AWSAccessKeyId></Error>";
    assert_eq!(error_code(body), "InvalidAccessKeyId");
    assert_eq!(error_code("<html>x-amz-security-token: secret</html>"), "");
}
