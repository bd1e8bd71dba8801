package MasterHA::Report::View;
use MasterHA::Class;

use Cpanel::JSON::XS            ();
use Cwd                         ();
use Digest::MD5                 qw(md5_hex);
use List::Util                  qw(max);
use MasterHA::Decision::Writers qw(who_takes_writes);
use MasterHA::Error             qw(attempt error_text fail or_undef);
use MasterHA::Node::PrivateDir  qw(replace_file write_all);
use MasterHA::Node::Process     qw(is_running process_identity);
use MasterHA::State;
use Time::HiRes     ();
use Types::Standard qw(HashRef);

# APP.state/view.json: what the running manager sees, for other processes. bin/masterha_ctl lists the fields.
# The file's modification time is that of the last good ping, so a ping costs one system call and no write.
# While the work dir cannot be written, the view is kept in memory instead: load balancers depend on it.

use constant { FILE => 'view.json', STALE_SECONDS => 10, MEMORY => '/dev/shm' };

# Three times the longest rest between two checks.
use constant STALE_CHECK_SECONDS => 90;

my $JSON = Cpanel::JSON::XS->new->latin1->canonical->allow_nonref;

has state => ( is => 'ro', isa => 'MasterHA::State', required => 1 );
has path => ( is => 'lazy', builder => sub ($self) { $self->state->path(FILE) } );

# Each field as JSON, so that a change of status in mid-failover encodes nothing else.
has _fields => ( is => 'lazy', isa => HashRef );
has _spare  => ( is => 'lazy', isa => 'MasterHA::State' );

# Where we have written it last, and as which process; and the alarm, while that is not the work dir.
has [qw(_written _writer _alarm)] => ( is => 'rw' );

sub read ($self) {

    # The writer fills one place before it empties the other.
    my $view  = $self->_load_spare // _load( $self->state ) // $self->_load_spare // return undef;
    my $alarm = delete $view->{workdir_alarm};
    push @{ $view->{alarms} }, $alarm if $alarm && !grep { $_->{kind} eq $alarm->{kind} } @{ $view->{alarms} };
    my $progress = delete $view->{progress} // {};
    for my $server ( @{ $view->{servers} } ) {
        $server->{$_} //= $server->{state} eq 'alive' ? $progress->{ $server->{id} }{$_} : undef
            for qw(position gtids semi_sync);
    }
    $view->{stale_at}      = $view->{pinged_at} && $view->{pinged_at} + $view->{stale_after};
    $view->{is_running}    = is_running( delete $view->{process} );
    $view->{is_stale}      = $view->{is_running} && _is_recent($view)        ? 0 : 1;
    $view->{can_fail_over} = $view->{is_running} && !@{ $view->{obstacles} } ? 1 : 0;
    $view->{handicaps} //= [];
    $view->{readiness} = !$view->{can_fail_over} ? 'no' : @{ $view->{handicaps} } ? 'degraded' : 'yes';

    my ($master)     = grep { $_->{id} eq ( $view->{master} // q{} ) } @{ $view->{servers} };
    my $takes_writes = $master && $master->{state} eq 'alive' && $master->{is_writable};
    $view->{writer}  = $takes_writes && !$view->{is_stale} ? $master->{id} : undef;
    $view->{writers} = _writers($view);
    return $view;
}

# A master that is down gets no good ping, so a recent survey that found it down is as good as one.
sub _writers ($view) {
    my $writers = who_takes_writes( @{ $view->{servers} } );
    my $age     = abs( time - ( $view->{checked_at} // 0 ) );
    my $is_known =
        $view->{status} =~ /\APING_FAIL/ && $writers->{count} eq 'one' ? 0
        : !$view->{is_stale} ? $age <= STALE_CHECK_SECONDS + $view->{stale_after}
        || $view->{status} eq 'FAILOVER_RUNNING'
        : $writers->{count} eq 'one' ? 0
        :                              $age <= $view->{stale_after};
    return $view->{is_running} && $is_known ? $writers : { count => 'unknown', ids => [] };
}

# Never dies: a full disk must not end the monitoring.
sub update ( $self, %fields ) {
    my ( $known, $has_changed ) = ( $self->_fields );
    for my $name ( keys %fields ) {
        my $json = $JSON->encode( $fields{$name} );
        $has_changed ||= $json ne ( $known->{$name} // q{} );
        $known->{$name} = $json;
    }
    return $has_changed || !$self->_written ? $self->_write : undef;
}

# The master has answered just now. A forked child may call this too, but never writes.
sub touch ($self) {
    return if $self->_written && !$self->_alarm && utime undef, undef, $self->path;
    $self->_write if ( $self->_writer // 0 ) == $$;
    return utime undef, undef, $self->path, $self->_spare->path(FILE);
}

sub remove ($self) {
    return                 if ( $self->_writer // 0 ) != $$;
    unlink $self->_written if $self->_written;
    rmdir $self->_spare->path;
    return $self->_written(undef);
}

# The time is taken before the content, so that a newer ping never vouches for an older master.
sub _load ($state) {
    my $before = ( Time::HiRes::lstat( $state->path(FILE) ) )[9];
    my $view   = $state->load(FILE) or return undef;
    return { %$view, pinged_at => $before || undef };
}

# One that a killed manager has left must not hide its successor's.
sub _load_spare ($self) {
    my $view = or_undef { _load( $self->_spare ) };
    return $view && is_running( $view->{process} ) ? $view : undef;
}

sub _build__spare ($self) {
    my ( $workdir, $app ) = ( $self->state->workdir, $self->state->app );
    return MasterHA::State->new(
        workdir => MEMORY,
        app     => 'masterha-' . md5_hex( join "\0", Cwd::abs_path($workdir) // $workdir, $app )
    );
}

# A clock that was set back must not keep a view fresh.
sub _is_recent ($view) {
    return $view->{pinged_at} && abs( Time::HiRes::time() - $view->{pinged_at} ) <= $view->{stale_after};
}

sub _build__fields ($self) {
    my %fields = (
        format      => 1,
        app         => $self->state->app,
        pid         => 0 + $$,
        process     => process_identity($$),
        status      => 'INITIALIZING_MONITOR',
        stale_after => STALE_SECONDS,
        ( map { $_ => undef } qw(master paused checked_at ping_interval semi_sync if_master_died) ),
        ( map { $_ => [] } qw(servers obstacles handicaps warnings alarms protections) ),
    );
    return { map { $_ => $JSON->encode( $fields{$_} ) } keys %fields };
}

sub _write ($self) {
    my ( $before, $spare ) = ( $self->_written, $self->_spare );
    my $pinged_at = max( 0, $before && ( Time::HiRes::lstat($before) )[9] || 0 );    # utime dies of less
    $self->_writer($$);
    my $error = $self->_write_to( $self->state, $pinged_at );
    $self->_alarm( $error && ( $self->_alarm // _alarm_about($error) ) );
    $self->_write_to( $spare, $pinged_at, workdir_alarm => $JSON->encode( $self->_alarm ) )
        if $error && !$self->_is_foreign;
    return if !$before || $before eq ( $self->_written // q{} );

    # No view is better than an old one that the pings keep fresh.
    unlink $before;
    return rmdir $spare->path;
}

sub _write_to ( $self, $state, $pinged_at, %more ) {
    my $path  = $state->path(FILE);
    my $error = attempt { $state->directory; _replace( $path, { %{ $self->_fields }, %more }, $pinged_at ) };
    $self->_written( $error ? undef : $path );
    return $error;
}

# Nobody should take such a work dir for a manager's.
sub _is_foreign ($self) {
    return lstat( $self->state->path ) && attempt { $self->state->directory };
}

sub _alarm_about ($error) {
    my $text = error_text($error)
        . '. The manager keeps its status in memory, but a failover needs manager_workdir: make room there.';
    return { id => undef, kind => 'manager_workdir', at => time, text => $text };
}

# Not synced: after a crash of the host the file means nothing anyway.
sub _replace ( $path, $fields, $pinged_at ) {
    my $text = "{\n" . join( ",\n", map { qq{"$_":$fields->{$_}} } sort keys %$fields ) . "\n}\n";
    my $fill = sub ( $new, $name ) {
        write_all( $new, $text ) && close($new) && Time::HiRes::utime( $pinged_at, $pinged_at, $name );
    };
    return if replace_file( $path, $fill, suffix => '.new' );    # one name, so that killed writers leave no pile
    fail( "Cannot write $path: $!", kind => 'io' );
}

1;
