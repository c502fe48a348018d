/** Times a contender from its first message until the server has all of its acks. */
exports.meter = function meter(count, acksArrived) {
  let seen = 0;
  let startedAt;
  let cpuAtStart;
  let finish;
  const result = new Promise((resolve) => (finish = resolve)).then(acksArrived).then(() => {
    const { user, system } = process.cpuUsage(cpuAtStart);
    return {
      value: (count * 1000) / (performance.now() - startedAt),
      'CPU µs/message': (user + system) / count,
      'peak resident MB': process.resourceUsage().maxRSS / 1024,
    };
  });
  const tick = () => {
    if (seen++ === 0) {
      startedAt = performance.now();
      cpuAtStart = process.cpuUsage();
    }
    if (seen === count) finish();
  };
  return { tick, result };
};

exports.allAcked = async function allAcked(jsm, stream) {
  while ((await jsm.consumers.list(stream).next()).some((info) => info.num_pending + info.num_ack_pending > 0)) {
    await new Promise((resolve) => setTimeout(resolve, 2));
  }
};
