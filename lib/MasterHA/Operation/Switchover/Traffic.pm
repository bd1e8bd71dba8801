package MasterHA::Operation::Switchover::Traffic;
use MasterHA::Class;
extends 'MasterHA::Operation::Switchover::Part';

use MasterHA::Error       qw(attempt fail);
use MasterHA::Node::Clock qw(now);

# Sends the clients from the old master to the new one, or back: by master_ip_online_change_script and master_vip.

use constant { HOOK => 'master_ip_online_change_script', LOOK_SECONDS => 0.005, VISIT_SECONDS => 0.05 };

has block => ( is => 'ro', isa => 'MasterHA::Operation::Switchover::WriteBlock', required => 1 );
has _vip => ( is => 'lazy', isa => 'MasterHA::Routing::Vip' );

sub _build__vip ($self) {
    require MasterHA::Routing::Vip;
    return MasterHA::Routing::Vip->new( cluster => $self->cluster );
}

sub has_vip ($self) {
    return defined $self->old_master->config->master_vip;
}

sub has_hook ($self) {
    return grep { defined $_->config->master_ip_online_change_script } $self->old_master, $self->new_master;
}

# Most hooks make the old master read-only themselves, which starts the clock. Many wait for its sessions to leave,
# so we keep none there, and only look in now and then. The other servers' locks keep other managers away.
sub stop ($self) {
    my ( $old, $block ) = ( $self->old_master, $self->block );
    return if !defined $old->config->master_ip_online_change_script;
    $self->journal->note( hook_has_run => 1 );
    $block->waits_for( HOOK . ' (stop)' );
    $old->server->disconnect;
    $block->log_out;
    my $writable_at = now();
    my $has_blocked = sub () {
        my $is_writable;
        attempt { $is_writable = $old->server->twin->connect(1)->is_writable(1) };
        $writable_at = now() if $is_writable;
        return !$is_writable;
    };
    my $start_clock = sub () { $block->start_clock($writable_at) };
    my $watch       = $old->was_on('read_only') ? undef : _once( VISIT_SECONDS, $has_blocked, $start_clock );
    $block->while_hook_runs( sub () { $self->_call( stop => $old, $self->new_master, meanwhile => $watch ) } );
    $self->members->hold( $old, $self->new_master );
    $start_clock->() if $watch && !$old->is_writable;
    return $self->members->hold_masters;
}

# Likewise, the block is over as soon as the hook has made the new master writable.
sub start ($self) {
    my ( $old, $new, $block ) = ( $self->old_master, $self->new_master, $self->block );
    $self->_move_vip if $self->has_vip;
    return           if !defined $new->config->master_ip_online_change_script;
    $block->waits_for( HOOK . ' (start)' );
    $self->members->may_be_open(1);
    my $has_opened = sub () {
        my $is_writable;
        attempt { $is_writable = $new->server->connect(1) && $new->is_writable };
        return $is_writable;
    };
    my $watch = _once( LOOK_SECONDS, $has_opened, sub () { $block->end } );
    $block->while_hook_runs( sub () { $self->_call( start => $old, $new, meanwhile => $watch ) } );
    return $self->_require_old_master_closed;
}

# Why clients that know only the virtual IP do not get to the new master, or undef.
sub problem ($self) {
    return $self->has_vip ? $self->_vip->verify( $self->new_master->config ) : undef;
}

sub give_vip_back ($self) {
    return if !$self->has_vip || !$self->journal->get('given_up');
    my $error = attempt { $self->_vip->remove_from( $self->new_master->config ) };
    $self->_vip->add_to( $self->old_master->config );
    return $error ? die $error : ();
}

# A hook knows no undo, but it knows a switch in the other direction.
sub reverse_hooks ($self) {
    my ( $old, $new ) = ( $self->old_master, $self->new_master );
    my $has_started = $self->journal->get('given_up') && $self->members->may_be_open;
    my $error       = $has_started                    && attempt { $self->_call( stop => $new, $old, is_undo => 1 ) };
    $self->_call( start => $new, $old, is_undo => 1 ) if $has_started || $self->journal->get('hook_has_run');
    return $error ? die $error : ();
}

sub hook_arguments ( $self, $from, $to ) {
    return (
        master                   => $from->config,
        new_master               => $to->config,
        orig_master_is_new_slave => $self->journal->get('orig_master_is_new_slave'),
    );
}

# A client that waits for the read lock would wait for ever once the address is gone.
sub _move_vip ($self) {
    $self->members->may_be_open(1);
    $self->block->waits_for('the virtual IP to move');
    $self->block->end_clients( only_busy => 1 );
    $self->_vip->remove_from( $self->old_master->config );
    return $self->_vip->add_to( $self->new_master->config );
}

# A hook can end the session that holds the read lock, or clear read_only on the wrong server.
sub _require_old_master_closed ($self) {
    my $old = $self->old_master;
    return if $self->journal->is_resumed;
    $self->members->hold($old);
    return if !$old->is_writable && !( $old->binlog->has_own_writes_since( $self->members->commit->{tail_end} ) // 1 );
    fail( $old->label . ' was opened for writes while ' . HOOK . ' (start) ran' );
}

sub _call ( $self, $command, $from, $to, %how ) {
    my $method = "online_$command";
    my $result = $self->cluster->hooks->$method(
        $self->hook_arguments( $from, $to ),
        meanwhile => $how{meanwhile},
        facts     => { rerun => $self->journal->is_resumed ? 1 : undef, undo => $how{is_undo} },
    );
    return if !$result || $result->is_ok;
    my $text = HOOK . " ($command) " . $result->text;
    return $result->is_ok(10) ? $self->log->error("$text. Going on.") : fail($text);
}

# A function for a hook's `meanwhile`: it looks now and then until the condition holds, and then acts.
sub _once ( $interval, $condition, $action ) {
    my ( $next_look, $is_done ) = (0);
    return sub () {
        return if $is_done || now() < $next_look;
        $is_done   = $condition->();
        $next_look = now() + $interval;
        return $is_done ? $action->() : ();
    };
}

1;
