//! A network namespace with a pod's link. It has no name and no process: only this program's descriptors hold it,
//! so the kernel removes it, and the link with it, however the program ends.

use std::fs::File;
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::time::Duration;

use nix::sched::{CloneFlags, setns, unshare};
use rtnetlink::packet_route::link::{InfoData, InfoVeth};
use rtnetlink::{Handle, LinkUnspec, LinkVeth, RouteMessageBuilder};

use super::Pod;
use super::tunnel::link;
use crate::host::network::failure;
use crate::host::{HostError, THREAD_STACK_BYTES};

/// One name for all, so that two tests cannot play the same address at once.
const HOST_END: &str = "vethjoinagent";
const POD_END: &str = "eth0";
/// A bridge may take over the lowest address among its ports.
const HOST_END_MAC: [u8; 6] = [0xfe, 0xff, 0xff, 0xff, 0xff, 0xfe];
const POD_END_MAC: [u8; 6] = [0xfe, 0xff, 0xff, 0xff, 0xff, 0xfd];
const OTHER_TEST_TIMEOUT: Duration = Duration::from_secs(10);

pub enum Origin {
    Host,
    Pod(File),
}

/// The thread that has entered a namespace ends there, so the program's own never leaves the host's.
fn on_passing_thread<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    let runtime = tokio::runtime::Handle::current();
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(THREAD_STACK_BYTES).spawn_scoped(scope, || {
            let _entered = runtime.enter();
            work()
        });
        thread?.join().map_err(|_| io::Error::other("its thread has panicked"))?
    })
}

impl Origin {
    pub async fn new(host: &Handle, pod: Option<&Pod>) -> Result<Origin, HostError> {
        let Some(pod) = pod else { return Ok(Origin::Host) };
        let made = on_passing_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET)?;
            let (connection, handle, _) = rtnetlink::new_connection()?;
            tokio::spawn(connection);
            Ok((File::open("/proc/thread-self/ns/net")?, handle))
        });
        let (namespace, inside) = made.map_err(HostError::file("make", "a network namespace"))?;
        let turn = async {
            while link(host.link().get().match_name(HOST_END)).await.is_some() {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        let _ = tokio::time::timeout(OTHER_TEST_TIMEOUT, turn).await;
        plug(host, &inside, &namespace, pod).await.map_err(failure("make a pod's link"))?;
        Ok(Origin::Pod(namespace))
    }

    /// A socket stays in the namespace that it was opened in.
    pub fn open<T: Send>(&self, socket: impl FnOnce() -> io::Result<T> + Send) -> Result<T, HostError> {
        let opened = match self {
            Origin::Host => socket(),
            Origin::Pod(namespace) => on_passing_thread(|| {
                setns(namespace, CloneFlags::CLONE_NEWNET)?;
                socket()
            }),
        };
        opened.map_err(HostError::file("open", "a socket"))
    }
}

async fn plug(host: &Handle, inside: &Handle, namespace: &File, pod: &Pod) -> Result<(), rtnetlink::Error> {
    let pod_end = LinkUnspec::new_with_name(POD_END)
        .mtu(pod.mtu)
        .address(POD_END_MAC.into())
        .setns_by_fd(namespace.as_raw_fd());
    let pair =
        LinkVeth::new(HOST_END, POD_END).set_info_data(InfoData::Veth(InfoVeth::Peer(pod_end.build())));
    let pair = pair.mtu(pod.mtu).address(HOST_END_MAC.into()).controller(pod.bridge.unwrap_or(0)).up();
    host.link().add(pair.build()).execute().await?;
    let index_of = async |handle: &Handle, name: &str| {
        link(handle.link().get().match_name(name))
            .await
            .map(|it| it.header.index)
            .ok_or(rtnetlink::Error::RequestFailed)
    };
    let index = index_of(inside, POD_END).await?;
    inside.link().set(LinkUnspec::new_with_index(index).up().build()).execute().await?;
    inside.address().add(index, pod.address.addr().into(), pod.address.prefix_len()).execute().await?;
    inside.route().add(RouteMessageBuilder::<Ipv4Addr>::new().gateway(pod.gateway).build()).execute().await?;
    if pod.bridge.is_none() {
        // The gateway's address comes with the bridge, so nothing answers for it yet.
        inside
            .neighbours()
            .add(index, pod.gateway.into())
            .link_layer_address(&HOST_END_MAC)
            .execute()
            .await?;
        let route = RouteMessageBuilder::<Ipv4Addr>::new().destination_prefix(pod.address.addr(), 32);
        host.route().add(route.output_interface(index_of(host, HOST_END).await?).build()).execute().await?;
    }
    Ok(())
}
