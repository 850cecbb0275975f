-- Runs sysbench's own transactions on demand, since its --rate cannot repeat a run's arrivals.
--
-- Each thread serves one of the sockets in $SOCKETS. A request is a line of tab-separated fields:
-- a distribution and a seed, or else "sql" and statements. The answer is a line too, which
-- is empty unless it is an error's message.

local ffi = require("ffi")
ffi.cdef([[
long read(int fd, void *buffer, size_t size);
long write(int fd, const void *buffer, size_t size);
extern uint64_t sb_rng_state[2];
]])

require("oltp_read_write")
local transaction = event

local socket
local buffer = ffi.new("char[4096]")

local function split(text)
   local fields = {}
   for field in text:gmatch("[^\t\n]+") do table.insert(fields, field) end
   return fields
end

local function receive()
   local line = ""
   repeat
      local size = ffi.C.read(socket, buffer, ffi.sizeof(buffer))
      if size <= 0 then os.exit(0) end
      line = line .. ffi.string(buffer, size)
   until line:sub(-1) == "\n"
   return split(line)
end

local function answer(text)
   local line = text:gsub("\n", " ") .. "\n"
   ffi.C.write(socket, line, #line)
end

local function work(request)
   if request[1] == "sql" then
      return function()
         for i = 2, #request do con:query(request[i]) end
      end
   end
   sysbench.rand.default = sysbench.rand[request[1]]
   -- The generator is the thread's own. A plain number would leave most bits of its state zero.
   local seed = tonumber(request[2]) + 1ULL
   ffi.C.sb_rng_state[0] = seed * 0x9E3779B97F4A7C15ULL
   ffi.C.sb_rng_state[1] = seed * 0xBF58476D1CE4E5B9ULL
   return transaction
end

local connect = thread_init

function thread_init()
   connect()
   socket = tonumber(split(os.getenv("SOCKETS"))[sysbench.tid + 1])
   answer("")
end

-- An error that sysbench ignores, such as a deadlock, restarts the work, as in sysbench's own loop.
function event()
   local perform, done, problem = work(receive())
   repeat
      done, problem = pcall(perform)
   until done or type(problem) ~= "table" or problem.errcode ~= sysbench.error.RESTART_EVENT
   if not done then pcall(con.query, con, "ROLLBACK") end
   answer(done and "" or tostring(problem))
end
