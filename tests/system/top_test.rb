# frozen_string_literal: true

require "shellwords"
require_relative "support/harness"

# `rbpf top` on a real Ruby: in tmux, and with no terminal.
class TopTest < SystemTest
  PROGRAM = <<~RUBY
    def crunch(n) = (n -= 1 while n > 0)
    def litter = 20_000.times { +"garbage" * 20 }
    Thread.new { loop { crunch(3_000_000); litter } }.name = "cruncher"
    puts "ready"
    $stdout.flush
    sleep 120
  RUBY

  def setup
    needs(Process.euid.zero?, "BPF needs root")
    File.write(scratch("work.rb"), PROGRAM)
    @pid = start(SYSTEM_RUBY, scratch("work.rb"), out: scratch("ready"))
    eventually("the program") { File.size?(scratch("ready")) }
  end

  def tmux(*arguments) = execute!("tmux", "-u", "-S", scratch("tmux"), *arguments).out
  def screen = tmux("capture-pane", "-p")
  def press(*keys) = tmux("send-keys", *keys)
  def see(pattern) = eventually("#{pattern.inspect} on the screen") { screen[pattern] }
  def seconds_shown = Float(see(/(?<=over )[\d.]+(?= s)/))

  # The terminal's settings are written down before and after.
  def open_top(*options)
    needs_program("tmux")
    top = [RBPF, "top", "-p", @pid, "-r", 499, "-i", "200ms", *options].shelljoin
    start("tmux", "-u", "-S", scratch("tmux"), "-f", "/dev/null", "-D", %i[in out err] => "/dev/null")
    eventually("tmux") { File.socket?(scratch("tmux")) }
    tmux("new-session", "-d", "-x", 100, "-y", 24, "-c", scratch,
         "trap : INT; echo before; stty -g >before; #{top}; echo status $?; stty -g >after; sleep 60")
    see(/Object#crunch +work\.rb/)
  end

  def test_native_frames_have_a_colour
    open_top "--native"
    eventually("a yellow row") { tmux("capture-pane", "-p", "-e")[/\e\[33m.*libc\.so/] }
    refute_match(/\e\[33m.*Object#crunch/, tmux("capture-pane", "-p", "-e"))
  end

  def assert_terminal_restored
    see(/^status 0/)
    eventually("stty") { File.size?(scratch("after")) }
    assert_equal File.read(scratch("before")), File.read(scratch("after"))
    assert_equal "0 1\n", tmux("display-message", "-p", '#{alternate_on} #{cursor_flag}')
    assert_match(/\Abefore\n.*Object#crunch/m, tmux("capture-pane", "-p", "-S", "-"))
  end

  def test_views_and_keys
    open_top
    see(/GC (?!0\.0)[\d.]+%/)
    assert_match(/\*self .*\n.* Object#crunch/, screen)
    press("s")
    see(/\*total .*\n +[\d.]+% .* (100\.0|9\d\.\d)%  (block in <main>|Kernel#loop)/)
    { "l" => /Object#crunch +work\.rb:1$/, "p" => /100\.0% .* #{@pid}$/, "t" => /cruncher in pid #{@pid}$/,
      "Enter" => /^Only tid \d+, cruncher/ }.each { |key, pattern| press(key) && see(pattern) }

    eventually("two seconds of samples") { seconds_shown >= 2 }
    press("Space")
    see(/PAUSED/)
    paused = screen
    sleep 0.6
    assert_equal paused, screen
    before = seconds_shown
    press("Space")
    eventually("the time to move on") { seconds_shown > before }

    press("w")
    saved = Profile.new(scratch(see(/(?<=wrote )rbpf-#{@pid}-\S+\.pb\.gz/)))
    assert_operator saved.duration_ns, :>, before * 1e9
    assert_operator saved.share { _1.include?("Object#crunch") }, :>, 40
    press("r")
    see(/over (\d+ ms|1\.\d+ s)/)
    see(/Object#crunch/)
    press("q")
    assert_terminal_restored
  end

  def test_resizing_and_ctrl_c
    open_top
    [[30, 8], [2, 1], [140, 40]].each do |columns, lines|
      tmux("resize-window", "-x", columns, "-y", lines)
      eventually("the help on the last line") { screen.lines[lines - 1]&.start_with?(lines == 1 ? /\S/ : "s self") }
    end
    see(/Object#crunch +work\.rb/)
    press("C-c")
    assert_terminal_restored
  end

  def test_the_exit_of_the_process_ends_it
    open_top
    stop(@pid)
    assert_terminal_restored
    assert_match(/all the processes have exited/, screen)
  end

  def test_plain_tables_with_no_terminal
    output = rbpf!("top", "-p", @pid, "-r", 499, "-i", "500ms", "-d", "1.4", "--by", "line", "--stats", "stats").out
    refute_includes output, "\e"
    tables = output.split("\n\n")
    assert_includes 2..3, tables.size
    assert_match(/\Acpu: .* over \d+ ms .*\n.*line\n.* Object#crunch +work\.rb:1$/, tables[1])
    assert_operator JSON.parse(File.read(scratch("stats")))["samples"], :>, 0
  end

  def test_a_view_for_the_label_of_the_mode
    output = rbpf!("top", "-p", @pid, "-m", "wall", "--tag", "tenant=thread:tenant", "-d", 0.5, "--by", "state").out
    assert_match(/\Awall: .* threads\).*\nBy state: .*\n.* wall +state .*% .* running$/m, output)
    assert_refused rbpf("top", "-p", @pid, "--tag", "tenant=thread:tenant", "--by", "state"), 2, /job, tenant$/
  end

  def test_wrong_usage
    assert_refused rbpf("top"), 2, /-p PID/
    assert_refused rbpf("top", "-p", @pid, "--by", "colour"), 2, /no view 'colour'/
    assert_refused rbpf("top", "-p", @pid, "-i", "1ms"), 2, /too short/
  end
end
