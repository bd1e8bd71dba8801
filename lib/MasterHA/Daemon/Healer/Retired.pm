package MasterHA::Daemon::Healer::Retired;
use MasterHA::Class;

use MasterHA::Cluster::Demote;
use MasterHA::Cluster::Probes  qw(probe_all);
use MasterHA::Cluster::Repairs qw(tell_repair);
use MasterHA::Daemon::Healer::Replica;
use MasterHA::Daemon::Healer::Vip;
use MasterHA::Error          qw(attempt error_kind error_text);
use MasterHA::Fence::Stopped qw(end_if_stopped);
use MasterHA::Node::Clock    qw(now seconds_left);
use Types::Standard          qw(Bool HashRef Num);

# Guards the cluster from one retired server. Once it is back, an old master must take no writes and hold no virtual IP,
# and a replica must take nothing from an old master.

use constant PROBE_SECONDS => 1.5;

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster',        required => 1, handles => ['log'] );
has config  => ( is => 'ro', isa => 'MasterHA::Config::Server', required => 1, handles => [qw(id label)] );

has alarms =>
    ( is => 'ro', isa => 'MasterHA::Daemon::Healer::Alarms', required => 1, handles => { _alarm => 'raise' } );

has is_back => ( is => 'rwp',  isa => Bool, default => 0 );
has _entry  => ( is => 'rw',   isa => HashRef );
has _vip    => ( is => 'lazy', isa => 'MasterHA::Daemon::Healer::Vip', from => [qw(cluster config)] );
has [qw(_is_mute _is_refused)] => ( is => 'rw', isa => Bool, default => 0 );
has [qw(_next_look _next_end)] => ( is => 'rw', isa => Num,  default => 0 );

sub BUILD ( $self, $ ) {
    $self->_entry( $self->cluster->retired->{ $self->id } );
    return $self->_entry->{keeps_vip} && $self->_vip->suspect;
}

sub is_done ($self) {
    return !$self->_is_retired && $self->_vip->is_settled;
}

# A rejoin waits until the virtual IP has left its host. With mysqld away, only a start can be due, on a host that is up.
sub may_be_repaired ($self) {
    return $self->_vip->is_settled if $self->is_back || !$self->_is_retired;
    return $self->_is_refused && !$self->_entry->{was_replica} && defined $self->config->mysqld_start_command;
}

sub warn_left_behind ( $self, $news ) {
    my $config = $self->config;
    return $self->_alarm( left_behind => "$news Attach it with masterha_rejoin --host="
            . $config->hostname
            . ' --port='
            . $config->port
            . q{.} );
}

sub look ($self) {
    my $server = $self->cluster->server( $self->config );
    $self->_take_vip;
    return if !$self->_is_retired;
    $self->_end_stopped_process;
    if ( $server->is_connected && $server->connection->is_readable ) {    # it has hung up
        $server->disconnect;
        $self->_note_absence;
    }
    return                      if seconds_left( $self->_next_look );
    return $self->_note_absence if !$server->is_connected && !$self->_answers;

    $self->_next_look( now() + $self->config->ping_interval );

    # No snapshot of one that is writable: that can hang behind its commits.
    my ( $server_id, $snapshot );
    my $error = attempt {
        if   ( $server->connect->is_writable ) { $server_id = $server->value('@@GLOBAL.server_id') }
        else                                   { $snapshot  = $server->snapshot }
    };
    return $self->_note_absence if $error && error_kind($error) ne 'sql';
    return $self->_alarm( refusing => 'It answers, but we cannot log in, so it may be '
            . ( $self->_entry->{was_replica} ? 'following the old master: ' : 'writable: ' )
            . error_text($error) )
        if $error;

    $self->_vip->suspect if !$self->is_back && !$self->_entry->{was_replica};
    if    ( $self->_entry->{was_replica} ) { $self->_look_at_replica() }
    elsif ($snapshot)                      { $self->_look_at_read_only($snapshot) }
    else                                   { $self->_demote($server_id) }
    $self->alarms->tell_manager if !$self->is_back;
    return $self->_set_is_back(1);
}

# A mysqld that its lease has stopped would stay so for ever. The failover may not have known of that lease.
sub _end_stopped_process ($self) {
    return if !$self->_entry->{by_lease} && !$self->_is_mute;
    return if $self->is_back || seconds_left( $self->_next_end );
    my $was_ended = end_if_stopped( $self->cluster, $self->config );
    $self->_next_end( defined $was_ended ? 9**9**9 : now() + $self->config->ping_interval );
    return $was_ended
        && $self->log->info( $self->label . ': ended the mysqld that its lease had stopped. It starts read-only.' );
}

sub _look_at_read_only ( $self, $snapshot ) {
    $self->log->info( $self->label . ', an old master, is back and read-only.' ) if !$self->is_back;
    $self->cluster->survey if grep { $_->receiver_runs } @{ $snapshot->channels };    # it may have rejoined
    return;
}

sub _look_at_replica ($self) {
    return if $self->cluster->is_busy_with( $self->id );
    my $replica = MasterHA::Daemon::Healer::Replica->new( map { $_ => $self->$_ } qw(cluster config) );
    my $stop    = $replica->keep_from_old_master or return;
    return tell_repair( $self->cluster, $self->config, stop_receiver => $stop->{text} ) if !$stop->{is_alarming};
    return $self->warn_left_behind( $stop->{text} );
}

sub _is_retired ($self) {
    return !!$self->cluster->retired->{ $self->id };
}

sub _answers ($self) {
    my ($knock) = probe_all( [ $self->config, PROBE_SECONDS ] );
    $self->_is_mute( !!( $self->config->fence && $knock->{connected} && $knock->{timed_out} ) );
    $self->_is_refused( !!$knock->{refused} );
    return $knock->{answer} eq 'alive';
}

sub _note_absence ($self) {
    return if !$self->is_back;
    $self->_set_is_back(0);
    $self->_next_look(0);
    return $self->alarms->forget;
}

sub _demote ( $self, $server_id ) {
    my $master = $self->cluster->survey->writer;
    return if !$self->_is_retired || $self->cluster->is_busy_with( $self->id );
    return $self->_alarm(
        left_writable => 'It is back and writable. It is left so, because no other master is serving.' )
        if !$master;
    return $self->_alarm( left_writable => 'What answers at its address has the server_id of the master, '
            . $master->label
            . ', so it is left alone. Give each section an address that never moves.' )
        if $server_id == $master->server_id;

    my $error = attempt { MasterHA::Cluster::Demote->new( server => $self->cluster->server( $self->config ) )->run };
    return $self->_alarm(
        left_writable => 'It is back and writable, and could not be made read-only: ' . error_text($error) )
        if $error;
    tell_repair( $self->cluster, $self->config, make_read_only => 'It came back writable, and is read-only now.' );
    $self->_take_vip( $self->config->ssh_connection_timeout );    # before a report script can hold us up
    return $self->_alarm( demoted => 'It came back writable, so it was made read-only and its sessions were ended. '
            . 'It may hold writes that '
            . $master->label
            . ' lacks: masterha_rejoin tells.' );
}

sub _take_vip ( $self, $patience = 0 ) {
    my $news = $self->_vip->take_back( $patience, sub () { $self->cluster->survey->writer } );
    return $news && $self->_alarm( address => $news );
}

1;
