-- Integrates the orbits of a star and four planets. The size is the number of steps.
--
-- In the trace (--dump=opt): one shape guard for each body, then plain float arithmetic on its
-- fields. The outer body's position and mass stay in registers, and sqrt is one instruction.
--
-- quick size: 2500

local steps = tonumber(arg[1]) or 200000
local sqrt = math.sqrt

-- A body on a circular orbit around a unit mass, tilted out of the plane.
local function planet(radius, tilt, mass)
  local speed = 1 / sqrt(math.abs(radius)) * (radius < 0 and -1 or 1)
  return {
    x = radius, y = 0.0, z = 0.0,
    vx = 0.0, vy = speed * sqrt(1 - tilt * tilt), vz = speed * tilt,
    mass = mass,
  }
end

local bodies = {
  { x = 0.0, y = 0.0, z = 0.0, vx = 0.0, vy = 0.0, vz = 0.0, mass = 1.0 },
  planet(1.0, 0.02, 3e-6),
  planet(-2.5, 0.05, 1e-5),
  planet(5.2, -0.03, 1e-3),
  planet(-9.5, 0.04, 3e-4),
}

local function advance(dt)
  for i = 1, #bodies do
    local a = bodies[i]
    for j = i + 1, #bodies do
      local b = bodies[j]
      local dx, dy, dz = a.x - b.x, a.y - b.y, a.z - b.z
      local squared = dx * dx + dy * dy + dz * dz
      local pull = dt / (squared * sqrt(squared))
      local on_a, on_b = b.mass * pull, a.mass * pull
      a.vx, a.vy, a.vz = a.vx - dx * on_a, a.vy - dy * on_a, a.vz - dz * on_a
      b.vx, b.vy, b.vz = b.vx + dx * on_b, b.vy + dy * on_b, b.vz + dz * on_b
    end
  end
  for _, body in ipairs(bodies) do
    body.x = body.x + dt * body.vx
    body.y = body.y + dt * body.vy
    body.z = body.z + dt * body.vz
  end
end

local function energy()
  local total = 0.0
  for i, a in ipairs(bodies) do
    total = total + 0.5 * a.mass * (a.vx * a.vx + a.vy * a.vy + a.vz * a.vz)
    for j = i + 1, #bodies do
      local b = bodies[j]
      local dx, dy, dz = a.x - b.x, a.y - b.y, a.z - b.z
      total = total - a.mass * b.mass / sqrt(dx * dx + dy * dy + dz * dz)
    end
  end
  return total
end

print(string.format("energy before: %.12f", energy()))
for _ = 1, steps do
  advance(0.01)
end
print(string.format("energy after:  %.12f", energy()))
print(string.format("inner planet:  %.6f, %.6f", bodies[2].x, bodies[2].y))
