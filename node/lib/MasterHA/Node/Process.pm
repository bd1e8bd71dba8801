package MasterHA::Node::Process;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';

our @EXPORT_OK = qw(boot_id process_identity is_running can_still_act signal_process
    all_pids why_blind process_status process_owner descriptors_of read_proc boot_time);

use constant PF_EXITING => 0x4;

# A pid alone is reused, and so is a start time after a reboot. An identity is { boot_id, pid, start_time }.
sub process_identity ($pid) {
    my $status = process_status($pid);
    return undef if !$status || _is_zombie($status);
    return { boot_id => boot_id(), pid => 0 + $pid, start_time => $status->{start_time} };
}

# False once that very process has released its files and ports. A frozen process is running; a zombie is not.
sub is_running ($identity) {
    my $status = _status_of($identity);
    return $status && !_is_zombie($status) ? 1 : 0;
}

# False a little sooner: every thread is in the kernel's exit path, where freeing a large heap can take seconds.
sub can_still_act ($identity) {
    my $status = _status_of($identity);
    return 0 if !$status || _is_zombie($status);
    return 1 if !$status->{exiting};

    # A thread that starts a sibling and exits between our list and our look would hide it, so list again.
    my $tasks = "$identity->{pid}/task";
    my %seen;
    while ( my @threads = grep { !$seen{$_}++ } _numbers_in("/proc/$tasks") ) {
        return 1 if grep { $_ && !$_->{exiting} } map { _read_stat("$tasks/$_") } @threads;
    }
    return 0;
}

# Returns 1 if the signal was sent and 0 if the process is gone. Dies if we may not signal it.
sub signal_process ( $identity, $signal ) {
    return 0 if !is_running($identity);
    return 1 if kill $signal, $identity->{pid};
    return 0 if $!{ESRCH};
    die "Cannot signal process $identity->{pid} as uid $>: $!\n";
}

sub boot_id () {
    state $id =
        ( read_proc('sys/kernel/random/boot_id') // die "Cannot read the boot id from /proc: $!\n" ) =~ s/\s//gr;
    return $id;
}

sub boot_time () {
    return ( read_proc('stat') // q{} ) =~ /^btime (\d+)/am ? $1 : undef;
}

sub all_pids () {
    return _numbers_in('/proc');
}

# Why all_pids may lack some, or undef.
sub why_blind () {
    return -e '/proc/1/stat' ? undef : "/proc hides other users' processes from uid $>, so a restart could go unseen";
}

# { name, state, parent, exiting, threads, start_time (clock ticks since boot) }, or undef when there is no such process.
sub process_status ($pid) {
    die 'Not a process id: ' . ( $pid // 'none' ) . "\n" if ( $pid // '' ) !~ /\A[1-9][0-9]*\z/;
    return _read_stat($pid);
}

# { uid, effective_uid, gid }, or undef when there is no such process. The owner of its directory in /proc will not do:
# once a server has dropped its privileges, that is root.
sub process_owner ($pid) {
    my @ids = ( read_proc("$pid/status") // '' ) =~ /^Uid:\s+([0-9]+)\s+([0-9]+).*^Gid:\s+([0-9]+)/ms or return undef;
    return { uid => 0 + $ids[0], effective_uid => 0 + $ids[1], gid => 0 + $ids[2] };
}

# What a process has open, by descriptor; undef if we may not look. Without CAP_SYS_PTRACE, as in many containers, root
# can list another user's descriptors but not follow them.
sub descriptors_of ($pid) {
    opendir my $listing, "/proc/$pid/fd" or return -e "/proc/$pid" ? undef : {};
    my %target_of;
    for my $descriptor ( grep { /\A[0-9]/ } readdir $listing ) {
        my $target = readlink "/proc/$pid/fd/$descriptor";
        return -e "/proc/$pid" ? undef : {} if !defined $target && $!{EACCES};
        $target_of{$descriptor} = $target   if defined $target;
    }
    return \%target_of;
}

# The content of a file under /proc, or undef.
sub read_proc ($path) {
    open my $file, '<:unix', "/proc/$path" or return undef;
    my $content = '';
    while (1) {
        my $read = sysread( $file, $content, 16_384, length $content ) // return undef;
        last if !$read;
    }
    return $content;
}

sub _read_stat ($directory) {
    my $line = read_proc("$directory/stat");

    # Being out of descriptors or memory must not pass for the death of a process.
    die "Cannot read /proc/$directory/stat: $!\n" if !defined $line && ( $!{EMFILE} || $!{ENFILE} || $!{ENOMEM} );
    my ( $name, $rest ) = ( $line // '' ) =~ /\A\d+ \((.*)\) (.*)/s or return undef;
    my @field = split / /, $rest, 21;
    return {
        name       => $name,
        state      => $field[0],
        parent     => 0 + $field[1],
        exiting    => $field[6] & PF_EXITING ? 1 : 0,
        threads    => 0 + $field[17],
        start_time => 0 + $field[19],
    };
}

sub _status_of ($identity) {
    return undef if $identity->{boot_id} ne boot_id();
    my $status = process_status( $identity->{pid} );
    return $status && $status->{start_time} == $identity->{start_time} ? $status : undef;
}

# The first thread shows as a zombie while the others may still be writing.
sub _is_zombie ($status) {
    return $status->{state} =~ /[ZX]/ && $status->{threads} <= 1;
}

sub _numbers_in ($path) {
    if ( opendir my $directory, $path ) {
        return grep { /\A[0-9]+\z/ } readdir $directory;
    }
    return if $!{ENOENT} || $!{ESRCH};
    die "Cannot list $path: $!\n";
}

1;
