package MasterHA::Node::Fence::Requests;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use MasterHA::Node::Clock         qw(now);
use MasterHA::Node::Fence::Arming qw(disarm is_armed_for process_of);
use MasterHA::Node::Fence::Check  qw(why_writable);
use MasterHA::Node::Fence::File;
use MasterHA::Node::Fence::Identity   qw(check_host identify_server is_same_boot sketch_server);
use MasterHA::Node::Fence::LastBinlog qw(is_binlog_open was_binlog_closed);
use MasterHA::Node::Fence::Place      qw(choose_place file_at files_in_place);
use MasterHA::Node::Fence::Servers    qw(other_servers);
use MasterHA::Node::Fence::Stop       qw(stop_instance);
use MasterHA::Node::Process           qw(can_still_act why_blind);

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
        $arguments->{with_next_start} ? ( why_writable => scalar why_writable( $identity, $identity->{launch} ) ) : (),
    };
}

# Returns what check_logs does, and is_open.
sub last_binlog ( $arguments, $channel ) {
    require MasterHA::Node::Log::Requests;
    my $logs = MasterHA::Node::Log::Requests::check_logs( $arguments, $channel );
    return { %$logs, is_open => is_binlog_open("$logs->{dir}/$logs->{newest}") };
}

# The requests below take the server as { identity }, or else as { port, datadir, pid_file }; { option_file } where the
# user has chosen the place; and { is_off } where the user has refused the fence.

# Without an identity it only says which file is there.
sub check_fence ( $arguments, $ ) {
    my ( $identity, $override ) = $arguments->@{qw(identity option_file)};
    my ($present) = files_in_place( _server($arguments), $override );
    my %found = ( present => $present ? 1 : 0, $present ? ( found => $present->path, role => $present->role ) : () );
    return \%found if !$identity;

    my $starts_read_only = _starts_read_only( $identity, $present // () );
    my ( $file, @problems ) = $arguments->{is_off} ? ( undef, 'fence is off' ) : choose_place( $identity, $override );
    @problems = why_blind() // () if !$file && $starts_read_only && !$arguments->{is_off};
    return {
        %found,
        effective        => @problems ? 0 : 1,
        problems         => \@problems,
        starts_read_only => $starts_read_only ? 1 : 0,
        $file                                 ? ( file => $file->path )        : (),
        $present && $present->role eq 'armed' ? _arming( $identity, $present ) : (),
    };
}

# Whatever stands in the way is an answer, not an error: the failover then goes on as one without a fence.
# { known_file } is the place that the last check has found, and { needless_lease } names one that the failover does not count on.
sub fence ( $arguments, $channel ) {
    my %done         = ( killed => [] );
    my $is_confirmed = eval { _fence( $arguments, $channel, \%done ); 1 };
    return { %done, confirmed => $is_confirmed ? 1 : 0, $is_confirmed ? () : ( why => _reason($@) ) };
}

# Ends no process. Takes { role, facts }, and { was }: the role that a file which is there must still have.
sub put_fence ( $arguments, $ ) {
    my ( $role, $facts, $override ) = $arguments->@{qw(role facts option_file)};
    my $identity =
        $arguments->{identity} ? _server($arguments) : identify_server( $arguments->@{qw(port datadir pid_file)} );
    return {} if $role eq 'replica' && _starts_read_only( $identity, files_in_place( $identity, $override ) );
    my ( $file, @problems ) = choose_place( $identity, $override );
    return {}                          if !$file && !why_writable( $identity, $identity->{launch} );
    die join( '; ', @problems ) . "\n" if @problems;

    my $lock   = $file->hold;
    my @others = grep { $_->path ne $file->path } files_in_place($identity);
    for my $present ( grep { $_->is_present } $file, @others ) {
        die $present->path . " has been changed by someone else\n"
            if defined $arguments->{was} && $present->role ne $arguments->{was};
    }
    $file->put_in_place( $role, $facts && { process => process_of($identity), %$facts } );
    undef $lock;
    $_->remove for @others;
    $file->put_in_place($role) if @others;    # they took their persisted variables along
    die "its mysqld has ended since it was checked, and a restart may have missed the file\n"
        if $facts && !_is_running($identity);
    return { file => $file->path };
}

# For a failover that is given up: the master is armed again, with these { facts } if its file has none.
# With { lets_go } nobody will watch it. Returns the { file } if that stays.
sub take_back_fence ( $arguments, $ ) {
    my $identity = _server($arguments);
    my ($file) = files_in_place( $identity, $arguments->@{qw(option_file known_file)} );
    return {} if !$file || $file->role eq 'replica';
    $file->put_in_place( armed => $file->facts // { process => process_of($identity), $arguments->{facts}->%* } );
    return { file => $arguments->{lets_go} ? ( disarm( $identity, $file->path ) )[0] // undef : $file->path };
}

# { removed }, the { files }, and the { persisted } variables that have been set back, with their values.
sub unfence ( $arguments, $ ) {
    my ( @paths, %persisted );
    for my $file ( files_in_place( _server($arguments), $arguments->@{qw(option_file known_file)} ) ) {
        %persisted = ( %persisted, ( $file->remove // next )->%* );
        push @paths, $file->path;
    }
    return { removed => @paths ? 1 : 0, files => \@paths, persisted => \%persisted };
}

sub _server ($arguments) {
    my $identity = $arguments->{identity} // return sketch_server( $arguments->@{qw(port datadir pid_file)} );
    check_host($identity);
    return $identity;
}

# By its own options.
sub _starts_read_only ( $identity, @present ) {
    return @present < 2 && !why_writable( $identity, $identity->{launch}, map { $_->as_absent } @present );
}

sub _arming ( $identity, $file ) {
    return (
        facts         => $file->facts // {},
        persists      => $file->persists,
        has_restarted => is_armed_for( $file, $identity )               ? 0 : 1,
        holds         => why_writable( $identity, $identity->{launch} ) ? 0 : 1,
    );
}

# The file comes first: from then on no start is writable, and the starts before it are there to be found.
sub _fence ( $arguments, $channel, $done ) {
    my ( $identity, $server ) = ( $arguments->{identity}, _server($arguments) );
    return _confirm_unaided($identity) if $identity && $arguments->{is_off};
    my ( $file, @problems ) = _file( $arguments, $server );
    my $since = $file && $file->put_in_place;
    $done->{file} = $file->path if $file;
    die "the server's process was not recorded while it was healthy, so it cannot be looked for\n" if !$identity;
    die join( '; ', @problems ) . "\n" if !$file && why_writable( $identity, $identity->{launch} );

    my ( $report, $lease ) = ( _reporter($channel), $arguments->{needless_lease} );
    my $on_wait = sub () {
        _dismiss_lease($lease) if defined $lease;
        undef $lease;
        return $report->();
    };
    my $stopped = stop_instance(
        identity => $identity,
        binlog   => _recorded_binlog( $identity, $arguments->{logs} ),
        since    => $since                // MasterHA::Node::Fence::File::current_tick(),
        timeout  => $arguments->{timeout} // DEFAULT_TIMEOUT,
        on_wait  => $on_wait,
    );
    $done->@{qw(killed was_shutting_down)} = $stopped->@{qw(killed was_shutting_down)};
    $done->{is_flushing}                   = 1 if $stopped->{is_flushing};
    die "$stopped->{left}[0]\n" if $stopped->{left}->@*;
    return _confirm_starts( $identity, $stopped->{restarts}->@* );
}

# Nobody renews it while we wait for a shutdown, which it would stop. MySQL keeps idle sessions for ten seconds of that.
sub _dismiss_lease ($name) {
    require MasterHA::Node::Lease::Requests;
    return eval { MasterHA::Node::Lease::Requests::lease( { name => $name, do => 'dismiss' }, undef ) };
}

sub _confirm_unaided ($identity) {
    die "process $identity->{pid} is still there, and the fence is off\n" if _is_running($identity);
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

sub _file ( $arguments, $server ) {
    return undef if $arguments->{is_off};
    my ($path) = grep { length } $arguments->@{qw(option_file known_file)};
    return defined $path ? file_at( $server, $path ) : $server && choose_place( $server, undef );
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
