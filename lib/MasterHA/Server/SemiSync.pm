package MasterHA::Server::SemiSync;
use MasterHA::Class;

use MasterHA::Server::Dialect;

# The source side of semi-synchronous replication on one server.

use constant {
    SHOW_STATUS   => q{SHOW GLOBAL STATUS LIKE 'Rpl\_semi\_sync%'},
    SHOW_SETTINGS => q{SHOW GLOBAL VARIABLES LIKE 'rpl\_semi\_sync%'},
};

my @SETTINGS = map { "rpl_semi_sync_master_$_" } qw(timeout wait_point wait_no_slave wait_for_slave_count);

has server => ( is => 'ro', isa => 'MasterHA::Server', required => 1 );

# What a successor needs to carry on alike, or undef where the source side is off.
sub settings_in ( $class, $snapshot ) {
    return undef if !$snapshot->is_on('rpl_semi_sync_master_enabled');
    return { map { $_ => $snapshot->variable($_) } grep { defined $snapshot->variable($_) } @SETTINGS };
}

# From the rows of SHOW_SETTINGS, whether it is on or off.
sub settings_from ( $class, $rows ) {
    my %value = _by_old_name($rows);
    return { %value{ grep { defined $value{$_} } @SETTINGS } };
}

sub status ( $self, @timeout ) {
    return $self->status_in( [ $self->server->rows( SHOW_STATUS, @timeout ) ] );
}

sub status_in ( $class, $rows ) {
    my %status = _by_old_name($rows);
    return {
        is_active     => ( $status{Rpl_semi_sync_master_status} // 'OFF' ) eq 'ON' ? 1 : 0,
        acknowledgers => 0 + ( $status{Rpl_semi_sync_master_clients}       // 0 ),
        waiting       => 0 + ( $status{Rpl_semi_sync_master_wait_sessions} // 0 ),
        acknowledged  => 0 + ( $status{Rpl_semi_sync_master_yes_tx}        // 0 ),
        times_off     => 0 + ( $status{Rpl_semi_sync_master_no_times}      // 0 ),
    };
}

# Applies those settings that this server, as seen in $snapshot, has.
sub turn_on ( $self, $snapshot, $settings ) {
    $self->server->set_globals( %$settings{ grep { defined $snapshot->variable($_) } keys %$settings } );
    return $self->server->set_globals( rpl_semi_sync_master_enabled => 'ON' );
}

# Sessions that are waiting for an acknowledgement are told that they have committed.
sub turn_off ($self) {
    return $self->server->set_globals( rpl_semi_sync_master_enabled => 'OFF' );
}

# The same where no snapshot has told whether the server has it, or under which name.
sub turn_off_if_present ($self) {
    my @switches = grep { MasterHA::Server::Dialect->old_name($_) eq 'rpl_semi_sync_master_enabled' }
        map { $_->{Variable_name} } $self->server->rows(q{SHOW GLOBAL VARIABLES LIKE 'rpl\_semi\_sync\_%\_enabled'});
    return $self->server->set_globals( map { $_ => 'OFF' } @switches );
}

sub _by_old_name ($rows) {
    return map { MasterHA::Server::Dialect->old_name( $_->{Variable_name} ) => $_->{Value} } @$rows;
}

1;
