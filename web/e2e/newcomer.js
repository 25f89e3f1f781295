// The printed link, a sleep, a wake, a restart of berth up, and a wake that has to wait for room.

import assert from "node:assert/strict";
import { api, ask, inBrowser, settings } from "./browser.js";

await inBrowser(async (open) => {
  const tab = await open(settings.link);
  await tab.prompt();
  await tab.state("awake");
  assert.doesNotMatch(tab.page.url(), /token/);
  const [{ id }, ...others] = (await api("GET", "")).sessions;
  assert.deepEqual(others, []);
  await api("PATCH", `/${id}`, { idle_timeout: 0 });

  const pid = await tab.run("GREETING='héllo €'; sleep 9999 & echo $$");
  // The guest's clock lags by however long the host's time took to reach it, so its floor is a time from before the wake.
  const sameShell = async (asleepAt) => {
    const before = Math.floor(asleepAt / 1000);
    const date = Number(await tab.run("date +%s"));
    assert.ok(date >= before - 1 && date <= Date.now() / 1000 + 1, `the guest's date is ${date}, the host's was ${before}`);
    assert.equal(await tab.run("echo $GREETING $$ $(jobs -r | wc -l)"), `héllo € ${pid} 1`);
    await tab.state("awake");
  };

  await ask("find the VM");
  await api("PATCH", `/${id}`, { idle_timeout: "1s" });
  await tab.state("asleep");
  await tab.page.getByText("Type anything to wake it").waitFor();
  await ask("see that the VM has ended");
  await api("PATCH", `/${id}`, { idle_timeout: 0 });
  await tab.page.waitForTimeout(3000); // long enough to tell a stale clock
  await sameShell(Date.now());
  assert.deepEqual(tab.sockets.map((socket) => socket.isClosed()), [false]);

  tab.expectErrors(/net::ERR_(CONNECTION|INCOMPLETE_CHUNKED|EMPTY_RESPONSE)|WebSocket connection to .* failed|status of 503/);
  await ask("stop berth up");
  await tab.state("reconnecting");
  const stoppedAt = Date.now();
  await ask("start berth up");
  await tab.state("awake"); // it has no idle timeout, so it wakes unasked
  await sameShell(stoppedAt);

  await tab.button("Sleep now").click();
  await tab.state("asleep");
  const rival = await api("POST", "", { idle_timeout: 0 });
  const answer = tab.run("echo $GREETING");
  const notice = tab.page.getByText("Cannot wake just now");
  await Promise.all([answer, notice.waitFor().then(() => api("DELETE", `/${rival.id}`))]);
  assert.equal(await answer, "héllo €");
  await notice.waitFor({ state: "detached" });
});
