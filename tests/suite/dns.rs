//! `mongodb+srv://`. The driver asks the system's resolver on port 53, so the test runs
//! itself again in namespaces of its own, where it can be that resolver.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::process::Command;

use bson::doc;
use eclusa_tests::{Printed, Server, free_port};
use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::rdata::{A, SRV, TXT};
use hickory_proto::rr::{RData, Record, RecordType};
use serde_json::json;

use crate::fixture::{AUTHORITY, Plant, expect};

const INSIDE: &str = "ECLUSA_TEST_IN_NAMESPACE";

/// Runs the calling test again with its own network and mounts, after `setup`. True in there.
pub(crate) fn in_namespace(flags: &str, setup: &str) -> bool {
    if std::env::var_os(INSIDE).is_some() {
        return true;
    }
    let folder = tempfile::tempdir().unwrap();
    let mut again = Command::new("unshare");
    again
        .args(["--map-root-user", flags, "sh", "-ec", &format!("{setup}; exec \"$0\" \"$@\"")])
        .arg(std::env::current_exe().unwrap());
    again
        .args(["--exact", std::thread::current().name().unwrap()])
        .env(INSIDE, "1")
        .current_dir(folder.path());
    assert!(Printed::of(&mut again, b"").ok().contains("1 passed"));
    false
}

/// As [`in_namespace`], with a resolver in there.
pub(crate) fn with_resolver() -> bool {
    let setup = "ip link set lo up
        echo 'nameserver 127.0.0.1' > resolv
        mount --bind resolv /etc/resolv.conf";
    let is_inside = in_namespace("-mn", setup);
    if is_inside {
        let socket = UdpSocket::bind("127.0.0.1:53").unwrap();
        std::thread::spawn(|| resolve(socket));
    }
    is_inside
}

/// `NAME.eclusa.test` has one node, on the port that NAME ends in.
fn resolve(socket: UdpSocket) {
    let mut buffer = [0; 1500];
    while let Ok((length, client)) = socket.recv_from(&mut buffer) {
        let request = Message::from_vec(&buffer[..length]).unwrap();
        let query = request.queries[0].clone();
        let mut reply = Message::response(request.metadata.id, request.metadata.op_code);
        let port = query.name().to_string().split(['-', '.']).find_map(|label| label.parse().ok());
        let data = match (query.query_type(), port) {
            (RecordType::SRV, Some(port)) => {
                Some(RData::SRV(SRV::new(0, 0, port, "node.eclusa.test.".parse().unwrap())))
            }
            (RecordType::TXT, Some(_)) => {
                Some(RData::TXT(TXT::try_new([&b"authSource=admin"[..]].into_iter()).unwrap()))
            }
            (RecordType::A, _) => Some(RData::A(A(Ipv4Addr::LOCALHOST))),
            (RecordType::SRV, None) => {
                reply.metadata.response_code = ResponseCode::NXDomain;
                None
            }
            _ => None,
        };
        reply.answers.extend(data.map(|data| Record::from_rdata(query.name().clone(), 60, data)));
        reply.queries.push(query);
        reply.metadata.recursion_available = true;
        socket.send_to(&reply.to_vec().unwrap(), client).unwrap();
    }
}

#[tokio::test]
async fn atlas_is_found_by_srv_and_a_blocked_address_gets_the_access_list_hint() {
    if !with_resolver() {
        return;
    }
    let server = Server::start_with_tls(&AUTHORITY, "allowTLS", &[]);
    let plant = Plant::on(&server).await;
    plant.insert([doc! { "n": 1 }]).await;
    let test = async |name: String| {
        let keys = json!({
            "service": "atlas",
            "uri": format!("mongodb+srv://{name}.eclusa.test"),
            "ca_certificate": AUTHORITY.pem(),
            "timeout_ms": 2500,
        });
        plant.connect(keys).await.unwrap();
        plant.runtime.test_connection("db").await.unwrap().problem
    };
    assert_eq!(test(format!("cluster-{}", server.port)).await, None);
    plant.collector(json!({})).await;
    assert_eq!(plant.numbers().await, [1]);

    expect(&test("nothing".into()).await.unwrap(), "server_unreachable", &["SRV"]);
    expect(
        &test(format!("closed-{}", free_port())).await.unwrap(),
        "server_unreachable",
        &["IP Access List"],
    );
    let alerting = TcpListener::bind("127.0.0.1:0").unwrap();
    let name = format!("alert-{}", alerting.local_addr().unwrap().port());
    // A fatal TLS alert 80, internal error.
    let alert = |mut client| {
        std::io::Write::write_all(&mut client, &[21, 3, 3, 0, 2, 2, 80]).map(|()| client)
    };
    std::thread::spawn(move || alerting.incoming().flatten().map(alert).collect::<Vec<_>>());
    expect(&test(name).await.unwrap(), "server_unreachable", &["IP Access List", "InternalError"]);
}
