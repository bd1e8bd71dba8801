package Test::Faults::Injector::Product;
use v5.26;
use Moo::Role;
use experimental 'signatures';

# The faults that strike the manager, a command, the node or a hook, and what an operator does beside the daemon.

use Test::Cluster::ProcessTable qw(descendants is_alive);
use Test::Faults::Inspection    qw(roles_of try_on);
use Time::HiRes                 qw(sleep);

use constant STATEMENT_SECONDS => 0.1;

sub _without_manager ($self) { return $self->diary->trouble( no_manager => $self->stage->setup->names ) }

sub manager_kill   ( $self, @ ) { return $self->_without_manager, $self->stage->manager->kill }
sub manager_freeze ( $self, @ ) { return $self->_without_manager, _freeze_tree( $self->stage->manager->process ) }

sub manager_clock_step ( $self, $step, $ ) { return $self->_step_clock( $step, undef ) }

sub full_workdir ( $self, @ ) {
    $self->cluster->fill_disk('manager');
    return $self->_without_manager, sub () { $self->cluster->free_disk('manager') };
}

# With the same work dir, or with one of its own.
sub second_manager ( $self, $step, $ ) {
    my @workdir = $step->{share} < 0.5 ? '--workdir=' . $self->cluster->dir . '/second' : ();
    my $process = $self->stage->manager->spawn( qw(masterha_manager --keep_running), @workdir );
    return sub () {
        $process->signal('TERM');
        $self->operator->put_off( sub () { $process->kill } );
    };
}

sub command_kill ( $self, @ ) {
    my $command = $self->operator->running_command or return;
    $command->kill;
    return sub () { };
}

sub command_freeze ( $self, @ ) {
    my $command = $self->operator->running_command or return;
    return _freeze_tree($command);
}

sub _freeze_tree ($process) {
    return if !$process->is_running;
    kill 'STOP', -$process->pid;
    return _freeze( $process->pid, descendants( $process->pid ) ), sub () { kill 'CONT', -$process->pid };
}

sub _freeze (@pids) {
    kill 'STOP', @pids;
    return sub () { kill 'CONT', @pids };
}

sub _out_of_touch ( $self, $machine ) {
    return map { $self->diary->trouble( $_ => $machine->name ) } qw(unseen unwatched no_node);
}

# One of its processes: the session, the holder of the lease or a feeder.
sub node_kill ( $self, $step, $machine ) {
    my @pids = $machine->node_pids or return;
    $_->() for $self->_out_of_touch($machine);
    kill 'KILL', $pids[ $step->{share} * @pids ];
    return sub () { };
}

sub node_freeze ( $self, $step, $machine ) {
    my @pids = $machine->node_pids or return;
    return $self->_out_of_touch($machine), _freeze( $pids[ $step->{share} * @pids ] );
}

sub ssh_loss ( $self, $step, $machine ) {
    my @endings = $self->_out_of_touch($machine);
    return $machine->lose_sshd, @endings;
}

sub failing_hook ( $self, $step, $ ) {
    my ( $hook, @commands ) = ( $self->stage->hook, _hook_commands($step) );
    $hook->fail($_) for @commands;
    return sub () { $hook->succeed($_) for @commands };
}

sub slow_hook ( $self, $step, $ ) {
    return $self->_block_hook( $step, sub ($pid) { } );
}

sub killed_hook ( $self, $step, $ ) {
    return $self->_block_hook( $step, sub ($pid) { kill 'KILL', $pid } );
}

sub _hook_commands ($step) { return $step->{share} < 0.5 ? qw(stop stopssh) : 'start' }

# It is held up for a while from its first call.
sub _block_hook ( $self, $step, $then ) {
    my ( $hook, @commands ) = ( $self->stage->hook, _hook_commands($step) );
    my $earlier = () = map { $hook->calls($_) } @commands;
    my $release = sub () { $hook->release($_) for @commands };
    $hook->block($_) for @commands;
    push $self->_watchers->@*, sub ($now) {
        my @calls = sort { $a->{time} <=> $b->{time} } map { $hook->calls($_) } @commands;
        my $call  = $calls[$earlier];
        return 0                if !$call || $now < $call->{time} + 0.2 + $step->{share};
        $then->( $call->{pid} ) if is_alive( $call->{pid} );
        return $release->() || 1;
    };
    return $release;
}

sub switchover ( $self, $step, $machine ) {
    $self->operator->start_switchover( $machine->server );
    return sub () { };
}

sub rebuild ( $self, $step, $machine ) {
    $self->operator->start_rebuild( $machine->server );
    return sub () { };
}

# The manager hangs in mid-failover. The operator sees that nobody takes writes, and promotes a replica.
sub promotion_by_hand ( $self, $step, $machine ) {
    my ( $server, @endings ) = ( $machine->server, $self->manager_freeze );
    sleep STATEMENT_SECONDS;
    my $is_promoted = !roles_of( $self->stage )->{writable}->@*
        && try_on( $server, sub ($) { $server->reset_replica->sql('SET GLOBAL read_only = 0') } );
    if ($is_promoted) {
        $self->diary->promoted( $server->name );
        $self->_set_is_taken_over(1);
        sleep 3 * STATEMENT_SECONDS;
    }
    $_->() for @endings;
    return $is_promoted ? sub () { } : ();
}

1;
