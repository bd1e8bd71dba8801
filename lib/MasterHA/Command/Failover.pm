package MasterHA::Command::Failover;
use MasterHA::Class;
extends 'MasterHA::Command::Monitoring';

use MasterHA::Cluster::Takeover       qw(succeed_fenced_node);
use MasterHA::Error                   qw(attempt error_text fail);
use MasterHA::Operation::ChooseMaster qw(find_server);
use MasterHA::Operation::Failover;
use MasterHA::State::Journal;
use Types::Standard qw(Bool);

# masterha_master_switch --master_state=dead

# A manager stands aside for us, and keeps the status file.
has is_beside_manager => ( is => 'rw', isa => Bool, default => 0 );

# A person has agreed to the plan already.
has is_confirmed => ( is => 'rw', isa => Bool, default => 0 );

sub flags ($self) {
    return { $self->config_flags, $self->failover_flags, 'master_state=s' => undef, 'interactive=i' => 1 };
}

sub new_flags ($self) {
    return { dry_run => 0, accept_loss => 0, 'own_node=s' => undef, 'fenced_node=s' => undef };
}

sub logs_to_file ($self) {
    return !$self->flag('interactive') && !$self->flag('dry_run');
}

sub run ($self) {
    $self->usage_error('--master_state=dead or --master_state=alive is required.')
        if ( $self->flag('master_state') // q{} ) ne 'dead';
    $self->usage_error('--dead_master_host=HOST is required.') if !defined $self->flag('dead_master_host');
    $self->usage_error('--ssh_reachable takes 0, 1 or 2.')     if $self->flag('ssh_reachable') !~ /\A[012]\z/;
    return $self->print_plan( $self->plan )                    if $self->flag('dry_run');
    my $dead = $self->_dead_master;
    return $self->supervise( sub () { $self->_fail_over($dead) } );
}

sub _dead_master ($self) {
    my ( $host, $ip, $port ) = map { $self->flag("dead_master_$_") } qw(host ip port);
    my $dead;
    if ( my $error = attempt { $dead = find_server( $self->config, $host, $port ) } ) {
        my $journal = MasterHA::State::Journal->find( $self->cluster->state );
        die $error if !$journal || $journal->get('old_master')->{hostname} ne $host;
        $dead = $self->dead_master_in($journal);
    }
    fail( sprintf '--dead_master_ip is %s, but the config has %s', $ip, $dead->label )
        if defined $ip && $ip ne $dead->ip;
    say '--dead_master_ip=<dead_master_ip> is not set. Using ',     $dead->ip,   '.' if !defined $ip;
    say '--dead_master_port=<dead_master_port> is not set. Using ', $dead->port, '.' if !defined $port;
    return $dead;
}

sub plan ($self) {
    my $dead = $self->_dead_master;
    require MasterHA::Operation::Failover::DryRun;
    $self->cluster->log_in_everywhere;
    return MasterHA::Operation::Failover::DryRun->new( failover => $self->new_failover($dead) );
}

# Neither a full disk nor a manager that is still watching may keep an operator from failing over.
sub _fail_over ( $self, $dead ) {
    my $problem = attempt { $self->status->claim( 'FAILOVER_RUNNING', master => $dead->hostname ) };
    $self->log->warning( error_text($problem) ) if $problem && !$self->is_beside_manager;
    $self->cluster->log_in_everywhere;
    succeed_fenced_node( $self->cluster, $dead, map { $self->flag($_) } qw(own_node fenced_node) );

    my $code;
    my $error = attempt {
        $code = $self->new_failover( $dead, map { $_ => $self->$_ } qw(prompt is_confirmed) )->run;
    };
    $self->linger( FAILOVER_ERROR => $self->flag('wait_on_failover_error'), $error )
        if ( $error || $code ) && !$self->flag('interactive') && !$problem;    # the status file may be a manager's
    return $code // die $error;
}

1;
