//! The fleet page in a real browser.

mod machines;
mod overview;
mod sessions;

use crate::harness::{Endpoint, Site};
use crate::webdriver::Browser;

const ENTER: char = '\u{e007}';

async fn sign_in(browser: &Browser, endpoint: &Endpoint) {
    browser.type_in("#token", &format!("{}{ENTER}", endpoint.operator)).await;
    browser.wait_for("#live", &["Live"]).await;
}

async fn open_page(browser: &Browser, endpoint: &Endpoint) {
    browser.emulate(1280, 900, "light").await;
    browser.visit(&endpoint.url).await;
    sign_in(browser, endpoint).await;
}

/// Kills the endpoint, and starts it at the same address.
fn restart(site: &Site, endpoint: Endpoint, meanwhile: impl FnOnce()) -> Endpoint {
    let address = endpoint.address().to_owned();
    drop(endpoint);
    meanwhile();
    site.start(&["--listen", &address])
}

/// They share one browser, which takes longer to start than they take to run.
#[tokio::test]
#[ignore = "needs Chromium: run tests/control/in-browser"]
async fn an_operator_works_in_the_page() {
    let browser = &Browser::start().await;
    overview::a_fault_is_found_and_followed(browser).await;
    overview::the_empty_page_has_the_configuration(browser).await;
    overview::a_large_fleet_is_searched(browser).await;
    machines::a_real_agent_fails_is_cured_and_is_replaced(browser).await;
    machines::a_cured_machine_stays_in_its_place(browser).await;
    machines::the_panel_is_whole_and_its_commands_are_copied(browser).await;
    machines::an_outage_is_not_held_against_machines(browser).await;
    sessions::the_view_outlasts_signing_in_and_a_restart(browser).await;
    sessions::a_page_that_does_not_update_says_so(browser).await;
}
