package MasterHA::Node::Fence::Requests;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use MasterHA::Node::Clock        qw(now);
use MasterHA::Node::Fence::Check qw(fence_problems why_writable);
use MasterHA::Node::Fence::File;
use MasterHA::Node::Fence::Identity    qw(check_host identify_server is_same_boot);
use MasterHA::Node::Fence::LastBinlog  qw(is_binlog_open was_binlog_closed);
use MasterHA::Node::Fence::OptionFiles qw(group_suffix);
use MasterHA::Node::Fence::Servers     qw(other_servers);
use MasterHA::Node::Fence::Stop        qw(stop_instance);
use MasterHA::Node::Process            qw(can_still_act why_blind);

use constant { DEFAULT_TIMEOUT => 10, PROGRESS_INTERVAL => 0.25 };

sub identify ( $arguments, $ ) {
    my $identity = eval { identify_server( $arguments->@{qw(port datadir pid_file)} ) };
    return { identity => $identity, $identity ? () : ( why => _reason($@) ) };
}

sub inspect ( $arguments, $ ) {
    my $identity = $arguments->{identity};
    check_host($identity);
    my $is_running = _is_running($identity);
    return {
        same_boot     => is_same_boot($identity),
        process       => $is_running ? 'running' : 'gone',
        binlog_closed => was_binlog_closed( _recorded_binlog( $identity, $arguments->{logs} ) ),
        $arguments->{with_restarts}
        ? ( restarts => scalar grep { $_->{instance} ne 'other' } other_servers($identity) )
        : (),
    };
}

# Returns what check_logs does, and is_open.
sub last_binlog ( $arguments, $channel ) {
    require MasterHA::Node::Log::Requests;
    my $logs = MasterHA::Node::Log::Requests::check_logs( $arguments, $channel );
    return { %$logs, is_open => is_binlog_open("$logs->{dir}/$logs->{newest}") };
}

sub check_fence ( $arguments, $ ) {
    my $identity = $arguments->{identity};
    check_host($identity) if $identity;
    my $file    = _file($arguments);
    my $present = $file ? $file->is_present : 0;
    return { present => $present } if !$identity;

    my @problems = $file ? fence_problems( $identity, $file ) : 'fence_option_file is not set';
    return {
        effective        => @problems ? 0 : 1,
        problems         => \@problems,
        present          => $present,
        starts_read_only => why_writable( $identity, $identity->{launch}, $present ? $file->as_absent : undef ) ? 0 : 1,
    };
}

# Whatever stands in the way is an answer, not an error: the failover then goes on as one without a fence.
sub fence ( $arguments, $channel ) {
    my @killed;
    my $is_confirmed = eval { _fence( $arguments, $channel, \@killed ); 1 };
    return { confirmed => $is_confirmed ? 1 : 0, killed => \@killed, $is_confirmed ? () : ( why => _reason($@) ) };
}

sub unfence ( $arguments, $ ) {
    return { removed => MasterHA::Node::Fence::File->new( $arguments->{option_file} )->remove };
}

# The file comes first: from then on no start is writable, and the starts before it are there to be found.
sub _fence ( $arguments, $channel, $killed ) {
    my $identity = $arguments->{identity};
    check_host($identity) if $identity;
    my $file = _file($arguments);
    if ( !$identity ) {
        $file->put_in_place if $file && !$file->is_present;
        die "the server's process was not recorded while it was healthy, so it cannot be looked for\n";
    }
    return _confirm_unaided($identity) if !$file;

    my $stopped = stop_instance(
        identity => $identity,
        since    => $file->put_in_place,
        timeout  => $arguments->{timeout} // DEFAULT_TIMEOUT,
        on_wait  => _reporter($channel),
    );
    @$killed = $stopped->{killed}->@*;
    die "$stopped->{left}[0]\n" if $stopped->{left}->@*;
    return _confirm_starts( $identity, $stopped->{restarts}->@* );
}

sub _confirm_unaided ($identity) {
    die "process $identity->{pid} is still there, and fence_option_file is not set\n" if _is_running($identity);
    my @restarts = grep { $_->{instance} ne 'other' } other_servers($identity);
    die "cannot tell whether process $_->{process}{pid} is a restart of this server\n"
        for grep { $_->{instance} eq 'unsure' } @restarts;
    return _confirm_starts( $identity, @restarts );
}

# The options may have been edited since the last check, and a restart may have been given others.
sub _confirm_starts ( $identity, @restarts ) {
    my $why = why_blind();
    die "$why\n" if $why;
    $why = why_writable( $identity, $identity->{launch} );
    die "the server could restart writable: $why\n" if $why;
    for my $restart (@restarts) {
        $why = why_writable( $identity, $restart->{launch} );
        die "the server has been restarted (process $restart->{process}{pid}) and may be writable: $why\n" if $why;
    }
    return;
}

# The fence goes on to its end even if the manager has gone.
sub _reporter ($channel) {
    my $last = now();
    return sub () {
        return if !$channel || now() - $last < PROGRESS_INTERVAL;
        $last = now();
        return eval { $channel->progress( { waiting_for => 'mysqld to end' } ) };
    };
}

sub _file ($arguments) {
    return undef if !length $arguments->{option_file};
    my $identity = $arguments->{identity};
    return MasterHA::Node::Fence::File->new( $arguments->{option_file},
        $identity ? group_suffix( $identity->{launch} ) : '' );
}

sub _is_running ($identity) {
    return is_same_boot($identity) && can_still_act($identity);
}

sub _recorded_binlog ( $identity, $logs ) {
    my $open  = $identity->{open_logs};
    my @stems = $logs && $logs->{stem} ? $logs->{stem} : grep { !/relay/ } keys %$open;
    return @stems == 1 ? $open->{ $stems[0] } : undef;
}

sub _reason ($error) {
    return $error =~ s/\n\z//r;
}

1;
