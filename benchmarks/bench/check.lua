-- Sends numbered calls, and counts a reply only if it carries the id and the text of a call in flight.
-- Its arguments: a head, a body, how many servers, tools per server and keys to go through, and the last id used.
local ffi = require("ffi")
ffi.cdef [[
  typedef struct { long seconds, nanoseconds; } moment;
  int clock_gettime(int clock, moment *now);
]]
local MONOTONIC, moment = 1, ffi.new("moment")

-- wrk's own latencies include made-up samples for the requests that a slow reply held back.
local function milliseconds()
  ffi.C.clock_gettime(MONOTONIC, moment)
  return tonumber(moment.seconds) * 1e3 + tonumber(moment.nanoseconds) / 1e6
end

local head, body, servers, tools, keys, count, worker
local sent_at = {}
latencies, wrong, example = {}, 0, ""

function setup(thread) worker = thread end

function init(args)
  head, body = args[1], args[2]
  servers, tools, keys, count = tonumber(args[3]), tonumber(args[4]), tonumber(args[5]), tonumber(args[6])
end

function request()
  count = count + 1
  local values = { id = count, server = count % servers, tool = math.floor(count / servers) % tools, key = count % keys }
  local filled = body:gsub("<(%a+)>", values)
  local whole = head:gsub("<(%a+)>", values) .. "content-length: " .. #filled .. "\r\n\r\n" .. filled
  sent_at[count] = milliseconds()
  return whole
end

function response(status, _, reply)
  local now, id = milliseconds(), tonumber(reply:match('"id": ?(%d+)'))
  local echoed = id and reply:find('"text": ?"call ' .. id .. '"')
  if status == 200 and echoed and sent_at[id] and not reply:find('"isError": ?true') then
    latencies[#latencies + 1] = now - sent_at[id]
    sent_at[id] = nil
  else
    wrong, example = wrong + 1, status .. " " .. reply:sub(1, 300):gsub("%s", " ")
  end
end

function done(summary)
  local errors = summary.errors
  print(summary.duration, worker:get("wrong") + errors.connect + errors.read + errors.write)
  print("last wrong reply: " .. worker:get("example"))
  print(table.concat(worker:get("latencies"), " "))
end
