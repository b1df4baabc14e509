-- Renders mirrored spheres as text. The size is the width of the image that is sampled.
--
-- In the trace (--dump=opt): every vector operator makes a table, yet intersecting a ray allocates
-- nothing. The metamethods are inlined and the vectors are virtual, so only their floats remain.
--
-- quick size: 12

local size = tonumber(arg[1]) or 240
local COLUMNS, ROWS = 40, 16
local SHADES = " .:-=+*#%@"

local Vector = {}
Vector.__index = Vector

local function vector(x, y, z)
  return setmetatable({ x = x, y = y, z = z }, Vector)
end

function Vector.__add(a, b) return vector(a.x + b.x, a.y + b.y, a.z + b.z) end
function Vector.__sub(a, b) return vector(a.x - b.x, a.y - b.y, a.z - b.z) end
function Vector.__mul(a, k) return vector(a.x * k, a.y * k, a.z * k) end
function Vector:dot(other) return self.x * other.x + self.y * other.y + self.z * other.z end
function Vector:unit() return self * (1 / math.sqrt(self:dot(self))) end

local Sphere = {}
Sphere.__index = Sphere

local function sphere(centre, radius, shine)
  return setmetatable({ centre = centre, radius = radius, shine = shine }, Sphere)
end

-- How far along the ray it first meets this sphere, or nil.
function Sphere:intersect(origin, direction)
  local offset = self.centre - origin
  local along = offset:dot(direction)
  local inside = self.radius * self.radius - offset:dot(offset) + along * along
  if inside < 0 then
    return nil
  end
  local distance = along - math.sqrt(inside)
  return distance > 1e-6 and distance or nil
end

local scene = {
  sphere(vector(0.0, -1001.0, 5.0), 1000.0, 0.2),
  sphere(vector(0.0, 0.2, 5.0), 1.2, 0.5),
  sphere(vector(-1.7, -0.4, 4.2), 0.6, 0.1),
  sphere(vector(1.5, -0.5, 3.8), 0.5, 0.3),
}
local light = vector(-1.0, 2.0, -1.5):unit()

local function nearest(origin, direction)
  local hit, closest = nil, math.huge
  for _, object in ipairs(scene) do
    local distance = object:intersect(origin, direction)
    if distance and distance < closest then
      hit, closest = object, distance
    end
  end
  return hit, closest
end

local function brightness(origin, direction, bounces)
  local hit, distance = nearest(origin, direction)
  if not hit then
    return 0.0
  end
  local point = origin + direction * distance
  local normal = (point - hit.centre):unit()
  local lit = nearest(point, light) and 0.0 or math.max(0.0, normal:dot(light))
  local own = 0.12 + 0.88 * lit
  if bounces == 0 then
    return own
  end
  local mirrored = direction - normal * (2 * direction:dot(normal))
  return own * (1 - hit.shine) + brightness(point, mirrored, bounces - 1) * hit.shine
end

local eye = vector(0.0, 0.0, 0.0)

local function pixel(u, v)
  return brightness(eye, vector(1.2 * u - 0.6, 0.4 - 0.9 * v, 1.0):unit(), 3)
end

for row = 1, ROWS do
  local line = {}
  for column = 1, COLUMNS do
    local shade = math.min(#SHADES, math.floor(pixel(column / COLUMNS, row / ROWS) * #SHADES) + 1)
    line[column] = SHADES:sub(shade, shade)
  end
  print(table.concat(line))
end

local total = 0.0
for y = 1, size do
  for x = 1, size do
    total = total + pixel(x / size, y / size)
  end
end
print(string.format("mean brightness: %.9f", total / (size * size)))
