// The roofline's roof: memory bounds its slope, and arithmetic its level part.
"use strict";

class Roof {
  constructor({ profile: { machine }, steps }) {
    const multipliesBytes = (step) => step.flops > 0 && step.inputs[0]?.dtype.endsWith("int8");
    const multipliesBf16 = (step) => /_(bf16|split)$/.test(step.kernel);
    const fastest = maxOf(machine.bandwidths ?? [], (level) => level.gbps);
    this.gflops = machine.peak_gflops;
    this.gbps = machine.peak_gbps;
    this.cacheGbps = Math.max(this.gbps, fastest);
    /** The higher roofs of narrower types, as a speed and a label. */
    this.narrow = [
      [steps.some(multipliesBf16) && machine.peak_bf16_gflops, "in bf16"],
      [steps.some(multipliesBytes) && machine.peak_int8_gops, "in int8"],
    ].filter(([speed]) => speed);

    /** The points that the chart must have room for. */
    this.corners = [this.gflops, ...this.narrow.map(([speed]) => speed)].flatMap((speed) => [
      { speed, intensity: speed / this.gbps },
      { speed, intensity: speed / this.cacheGbps },
    ]);
  }

  marks(frame, x, y) {
    /** From the chart's edge up to the ridge. */
    const slope = (gbps, speed) => {
      const start = Math.max(x.domain[0], y.domain[0] / gbps);
      return [x(start), y(start * gbps), x(speed / gbps), y(speed)];
    };
    const path = (className, d) => svg("path", { class: className, d });
    const label = (place, rate, unit) =>
      svg("text", { class: "label end", ...place }, `${formatNumber(rate)} ${unit}`);

    const [startX, startY, ridgeX, ridgeY] = slope(this.gbps, this.gflops);
    const line = `M${startX} ${startY}L${ridgeX} ${ridgeY}H${frame.right}`;
    const angle = (Math.atan2(ridgeY - startY, ridgeX - startX) * 180) / Math.PI;
    const alongSlope = `translate(${startX} ${startY}) rotate(${angle})`;
    const { narrow } = this;
    return [
      path("under-roof", `${line}V${frame.bottom}H${startX}Z`),
      path("upper-roof", `M${slope(this.cacheGbps, this.gflops).join(" ")}H${ridgeX}`),
      ...narrow.map(([speed]) =>
        path("roof narrow", `M${slope(this.gbps, speed).join(" ")}H${frame.right}`),
      ),
      path("roof", line),
      label({ class: "label", transform: alongSlope, x: 14, y: -5 }, this.gbps, "GB/s"),
      label({ x: narrow[0] ? ridgeX - 6 : frame.right, y: ridgeY - 7 }, this.gflops, "GFLOP/s"),
      ...narrow.map(([speed, type]) => label({ x: frame.right, y: y(speed) - 7 }, speed, type)),
    ];
  }
}
