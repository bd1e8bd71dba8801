package MasterHA::Node::Command::PurgeRelayLogs;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use List::Util                       qw(any);
use MasterHA::Node::Clock            qw(wait_until);
use MasterHA::Node::Command          qw(run_command);
use MasterHA::Node::Position         qw(log_stem);
use MasterHA::Node::Probe::Addresses qw(local_addresses);
use MasterHA::Node::Purge::Replica;
use MasterHA::Node::Spawn qw(spawn);
use POSIX                 qw(strftime);
use Socket                qw(NI_NUMERICHOST NIx_NOSERV SOCK_DGRAM getaddrinfo getnameinfo);

use constant { LOCK_SECONDS => 200, PURGE_SECONDS => 3 };

my @OPTIONS = qw(user=s password=s host=s port=i socket=s defaults_file=s relay_log_info=s disable_relay_log_purge
    allow_master workdir=s use_hardlink=i);

sub run ( $class, @arguments ) {
    return run_command( { name => 'purge_relay_logs', options => \@OPTIONS, main => \&_main }, @arguments );
}

sub _main ($options) {
    local $0                          = $0;         # overwrites the arguments, and with them the password, in ps
    local $SIG{PIPE}                  = 'IGNORE';
    local @SIG{qw(HUP INT QUIT TERM)} = ( sub ( $signal, @ ) { die "stopped by SIG$signal\n" } ) x 4;
    _say_with_time('purge_relay_logs script started.');

    my $login   = _login($options);
    my $replica = MasterHA::Node::Purge::Replica->connect($login);
    _lock($replica);

    # Only under the lock is it certain that no failover is changing these.
    my @channels = $replica->channels;
    if ( !@channels ) {
        die $replica->where . " is not a replica\n" if !$options->{allow_master};
        say ' This server is not a replica. Exit.';
        return 0;
    }
    if ( $replica->purges ) {
        if ( !$options->{disable_relay_log_purge} ) {
            say ' relay_log_purge is enabled. Exit.';
            return 0;
        }
        $replica->set_purging(0);
        say ' relay_log_purge was enabled, and is now disabled.';
    }

    # The applier would stall while the file system frees a large file. This way we do the waiting, without the lock.
    my $dir  = $replica->relay_log_dir;
    my @old  = map { _relay_files( $dir, $_->{relay_file} ) } @channels;
    my @held = _hold_open(@old);

    _purge( $replica, $login, \@channels );
    $replica->unlock;
    undef @held;

    say ' Relay logs purged: ', scalar( grep { !-e } @old ), ' of ', scalar @old, q{.} if @old;
    _say_with_time('All relay log purging operations succeeded.');
    return 0;
}

# A second at a time, so that a signal is heard.
sub _lock ($replica) {
    wait_until( LOCK_SECONDS, sub { $replica->try_lock(1) } )
        or die "the failover lock on ${\$replica->where} was not free in ${\LOCK_SECONDS} s; is a failover running?\n";
    return;
}

# The server purges when its applier moves from one file to the next, and only what has been applied.
sub _purge ( $replica, $login, $channels ) {
    my @applying = grep { $_->{is_applying} } @$channels;
    say " The SQL thread of channel '$_->{name}' is stopped, so its relay logs stay."
        for grep { !$_->{is_applying} } @$channels;
    return if !@applying;

    my $end_guard = _post_guard( sub { ref($replica)->connect($login)->set_purging(0) } );
    my $purged    = eval {
        $replica->set_purging(1);
        $replica->rotate($_) for @applying;
        wait_until( PURGE_SECONDS, sub { _have_moved_on( $replica, \@applying ) || $replica->is_lock_wanted } );
        $replica->set_purging(0);
        1;
    };
    my $error = $@;
    $end_guard->($purged);
    return $purged || die $error;
}

# Starts a process that runs $clean_up unless the function that is returned dismisses it, even when we are killed
# outright. It shares our connection, so the server frees our lock only after the clean-up.
sub _post_guard ($clean_up) {
    pipe my $orders, my $line or die "cannot make a pipe: $!\n";
    my $guard = sub () {
        undef $line;
        return 0 if sysread( $orders, my $word, 1 ) || eval { $clean_up->(); 1 };
        print {*STDERR} "relay_log_purge may still be on; turn it off: $@";
        return 1;
    };
    my $pid = spawn( $guard, leads => 'group', signals => { map { $_ => 'IGNORE' } qw(HUP INT QUIT TERM PIPE) } )
        // die "cannot fork: $!\n";
    return sub ($is_dismissed) {
        syswrite $line, 'x' if $is_dismissed;
        undef $line;
        waitpid $pid, 0;
    };
}

sub _have_moved_on ( $replica, $before ) {
    my %now = map { $_->{name} => $_->{relay_file} } $replica->channels;
    return !any { ( $now{ $_->{name} } // q{} ) eq $_->{relay_file} } @$before;
}

# Only to hold and count them: the server does the deleting, and a failover's pins have a suffix.
sub _relay_files ( $dir, $current ) {
    return if ( $current // q{} ) !~ /[.]\d+\z/a;
    my $stem = log_stem($current);
    opendir my $listing, $dir or return;
    return map { "$dir/$_" } grep { /\A\Q$stem\E[.]\d+\z/a } readdir $listing;
}

# The largest first, and only so many that the guard can still get its pipe and its connection.
sub _hold_open (@paths) {
    my $most    = ( POSIX::sysconf(POSIX::_SC_OPEN_MAX) // 1024 ) / 2;
    my %size_of = map { $_ => -s $_ || 0 } @paths;
    my @handles;
    for my $path ( sort { $size_of{$b} <=> $size_of{$a} } @paths ) {
        last if @handles >= $most;
        open my $handle, '<', $path or next;
        push @handles, $handle;
    }
    return @handles;
}

sub _login ($options) {
    my %login = $options->%{qw(user password host port socket defaults_file)};
    if ( defined( my $file = $login{defaults_file} ) ) {
        die "cannot read the defaults file $file\n" if !-r $file || -d _;
        $login{defaults_file} = "./$file"           if $file !~ m{/};
    }
    else {
        $login{user} //= 'root';
        $login{port} //= 3306;
    }
    $login{host} //= '127.0.0.1';
    die "--host=$login{host} is not this machine; run purge_relay_logs on the replica's own host\n"
        if !_is_local( $login{host} );
    return \%login;
}

sub _is_local ($host) {
    my ( $error, @found ) = getaddrinfo( $host, undef, { socktype => SOCK_DGRAM } );
    die "cannot resolve --host=$host: $error\n" if $error;
    my @addresses = map { ( getnameinfo( $_->{addr}, NI_NUMERICHOST, NIx_NOSERV ) )[1] =~ s/%.*//r } @found;
    return 1 if any { /\A127[.]|\A::1\z/ } @addresses;

    my %ours = map { $_->{address} => 1 } local_addresses();
    return any { $ours{$_} } @addresses;
}

sub _say_with_time ($text) {
    say strftime( '%Y-%m-%d %H:%M:%S', localtime ), ": $text";
    return;
}

1;
