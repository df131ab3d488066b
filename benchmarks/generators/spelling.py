"""One mission can be written in many ways. All robots here have a top speed of 1."""

from dataclasses import dataclass

DYNAMICS = ("point", "scalars", "inertia", "unicycle", "car", "drone")
OBSTACLES = ("not", "or", "max")
COSTS = ("length", "energy", "time")


def numbers(values):
    return "[" + ", ".join(numbers(v) if hasattr(v, "__len__") else f"{v:.4g}" for v in values) + "]"


@dataclass(frozen=True)
class Spelling:
    dynamics: str
    obstacles: str
    cost: str

    @classmethod
    def drawn(cls, rng, dynamics=DYNAMICS, costs=COSTS):
        return cls(*(str(rng.choice(each)) for each in (dynamics, OBSTACLES, costs)))

    def __str__(self):
        return f"{self.dynamics}-{self.obstacles}-{self.cost}"

    @property
    def leisure(self):
        """The horizon, as a multiple of the known solution's length."""
        return 1.4 if self.dynamics in ("point", "scalars") else 2.2

    def position(self, i):
        if self.dynamics in ("point", "inertia", "drone"):
            return f"p{i}[0]", f"p{i}[1]"
        return f"x{i}", f"y{i}"

    def robot(self, i, start):
        """Its declarations, its dynamics, and its effort."""
        x, y = start
        scalars = f"state x{i} = {x:.4g}\nstate y{i} = {y:.4g}\n"
        match self.dynamics:
            case "point":
                head = f"state p{i} = {numbers(start)}\ninput u{i}[2]\nlimit norm(u{i}) <= 1"
                return head, f"p{i}' = u{i}", f"dot(u{i}, u{i})"
            case "scalars":
                head = scalars + f"input a{i}\ninput b{i}\nlimit a{i}^2 + b{i}^2 <= 1"
                return head, f"x{i}' = a{i}  y{i}' = b{i}", f"a{i}^2 + b{i}^2"
            case "inertia":
                head = f"state p{i} = {numbers(start)}\nstate v{i} = [0, 0]\ninput a{i}[2]\n"
                head += f"limit abs(a{i}) <= 1.5 and norm(v{i}) <= 1"
                return head, f"p{i}' = v{i}  v{i}' = a{i}", f"dot(a{i}, a{i})"
            case "unicycle":
                head = scalars + f"state h{i} = 0.3\ninput v{i}\ninput w{i}\n"
                head += f"limit 0 <= v{i} <= 1 and abs(w{i}) <= 2"
                motion = f"x{i}' = v{i} * cos(h{i})  y{i}' = v{i} * sin(h{i})  h{i}' = w{i}"
                return head, motion, f"v{i}^2 + 0.1 * w{i}^2"
            case "car":
                head = scalars + f"state h{i} = 0.3\nstate v{i} = 0\ninput a{i}\ninput s{i}\n"
                head += f"limit abs(a{i}) <= 1.5 and abs(s{i}) <= 0.7 and -0.5 <= v{i} <= 1"
                motion = f"x{i}' = v{i} * cos(h{i})  y{i}' = v{i} * sin(h{i})  "
                motion += f"h{i}' = v{i} * tan(s{i}) / 0.2  v{i}' = a{i}"
                return head, motion, f"a{i}^2 + 0.1 * s{i}^2"
        head = f"state p{i} = {numbers([x, y, 1])}\nstate v{i} = zeros(3)\nstate tilt{i} = [0, 0]\n"
        head += f"input lean{i}[2]\ninput thrust{i}\n"
        head += (
            f"limit abs(lean{i}) <= 0.3 and 5 <= thrust{i} <= 15 and norm(v{i}) <= 1 and 0.5 <= p{i}[2] <= 2"
        )
        lift = f"[sin(tilt{i}[0]), sin(tilt{i}[1]), cos(tilt{i}[0]) * cos(tilt{i}[1])]"
        motion = (
            f"p{i}' = v{i}  v{i}' = thrust{i} * {lift} - [0, 0, 9.81]  tilt{i}' = 5 * (lean{i} - tilt{i})"
        )
        return head, motion, f"100 * dot(lean{i}, lean{i}) + (thrust{i} - 9.81)^2"

    def speed(self, i):
        by_dynamics = {"point": f"norm(u{i})", "scalars": f"sqrt(a{i}^2 + b{i}^2)", "unicycle": f"v{i}"}
        return by_dynamics.get(self.dynamics, f"abs(v{i})" if self.dynamics == "car" else f"norm(v{i})")

    def within(self, i, box):
        """`box` is an expression for [left, right, bottom, top]."""
        x, y = self.position(i)
        return f"({box}[0] <= {x} <= {box}[1] and {box}[2] <= {y} <= {box}[3])"

    def outside(self, i, box):
        x, y = self.position(i)
        if self.obstacles == "not":
            return f"not {self.within(i, box)}"
        if self.obstacles == "or":
            return f"({x} <= {box}[0] or {x} >= {box}[1] or {y} <= {box}[2] or {y} >= {box}[3])"
        return f"max({box}[0] - {x}, {x} - {box}[1], {box}[2] - {y}, {y} - {box}[3]) >= 0"

    def near(self, i, point, radius):
        x, y = self.position(i)
        if self.dynamics == "scalars":
            return f"({x} - {point}[0])^2 + ({y} - {point}[1])^2 <= {radius**2:.4g}"
        return f"norm([{x}, {y}] - {point}) <= {radius}"

    def apart(self, robots, distance):
        pairs = [(self.position(i), self.position(j)) for i in range(robots) for j in range(i)]
        parts = [f"norm([{a[0]} - {b[0]}, {a[1]} - {b[1]}]) >= {distance}" for a, b in pairs]
        return f"task apart = always ({' and '.join(parts)})"

    def mission(self, starts, horizon, step, body, arrivals):
        """`arrivals` are the formulas whose times are the cost, if time is."""
        heads, motions, efforts = zip(*(self.robot(i, start) for i, start in enumerate(starts)))
        costs = {
            "length": f"integral({' + '.join(map(self.speed, range(len(starts))))})",
            "energy": f"integral({' + '.join(efforts)})",
            "time": " + ".join(f"time_to({each})" for each in arrivals),
        }
        lines = [f"horizon {round(horizon / step) * step:.6g} step {step}", *heads]
        return "\n".join(
            [*lines, f"dynamics {{ {'  '.join(motions)} }}", *body, f"minimize {costs[self.cost]}\n"]
        )
