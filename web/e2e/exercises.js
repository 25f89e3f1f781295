// What must work both on Berth's page and on any other that uses the client. Each starts and ends at a prompt.

import assert from "node:assert/strict";

export async function reloadInVim(tab) {
  await tab.type("clear; printf 'one\\ntwo\\nthree\\n' > notes; vim -u NONE -N -c 'set mouse=a ai showmode' notes\n");
  await tab.sees(/^one\ntwo\nthree\n~/);
  await tab.type("GA — 日本");
  await tab.sees(/^three — 日本\n[^]*-- INSERT --/m);
  const before = await tab.screen();

  await tab.page.reload();
  await tab.sees(before);
  await tab.type(" more");
  await tab.sees(/^three — 日本 more$/m);
  await tab.clickRow(1);
  // Unless the paste is bracketed, autoindent shifts its second line.
  await tab.paste("  pasted\nflush ");
  await tab.sees(/^flush two$/m);
  // Not Ctrl-C, after which vim throws away keys for a moment.
  await tab.page.keyboard.press("Escape");
  await tab.sees(/^(?![^]*-- INSERT --)/);
  await tab.type(":wq\n");
  await tab.prompt();
  assert.equal(await tab.run("paste -sd '|' notes"), "one|  pasted|flush two|three — 日本 more");
}

/** Loses the network in each of three runs of numbered lines, and types while it is away. */
export async function loseTheNetwork(tab, network) {
  await tab.page.setViewportSize({ width: 1000, height: 1400 });
  await tab.type("stty -echo; clear; for r in 0 1 2; do read k; for i in {10..29}; do echo $k $r$i; sleep .02; done; done; stty echo\n");
  await tab.sees("");
  tab.expectErrors(/net::ERR_|WebSocket connection to .* failed/);
  const lines = [];
  for (const round of [0, 1, 2]) {
    const failed = network.failAt(`line ${round}20`);
    await tab.type(round === 0 ? "line\n" : "ne\n");
    await failed;
    await tab.state("reconnecting");
    if (round === 1) {
      await tab.page.context().setOffline(true);
      await tab.state("offline");
    }
    if (round < 2) await tab.type("li");
    network.mend();
    await tab.page.context().setOffline(false);
    await tab.sees(new RegExp(`line ${round}29`));
    for (let i = 10; i < 30; i++) lines.push(`line ${round}${i}`);
  }
  await tab.prompt();
  assert.deepEqual((await tab.screen()).split("\n").slice(0, -1), lines);
}
