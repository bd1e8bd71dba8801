package MasterHA::Command::Switchover;
use MasterHA::Class;
extends 'MasterHA::Command';

use MasterHA::Cluster;
use MasterHA::Command::Prompt;
use MasterHA::Error                   qw(fail);
use MasterHA::Operation::ChooseMaster qw(find_server);
use MasterHA::Operation::Switchover::Prepare;
use Types::Standard qw(InstanceOf Maybe);

# masterha_master_switch --master_state=alive

use constant LONGEST_BLOCK => 86_400;

# The last switchover that has begun.
has _switchover => ( is => 'rw', isa => Maybe [ InstanceOf ['MasterHA::Operation::Switchover'] ] );

sub flags ($self) {
    my %config_flags = $self->config_flags;
    return {
        %config_flags{ grep { !/log_output/ } keys %config_flags },
        'master_state=s'                                  => undef,
        'interactive=i'                                   => 1,
        'new_master_host=s'                               => undef,
        'new_master_port=i'                               => undef,
        'remove_orig_master_conf|remove_dead_master_conf' => 0,
        'orig_master_is_new_slave'                        => 0,
        'running_updates_limit=i'                         => 1,
        'running_seconds_limit=i'                         => 10,
        'seconds_behind_master=i'                         => 30,
        'flush_tables=i'                                  => 2,
        'skip_lock_all_tables'                            => 0,
        'check_only'                                      => 0,
    };
}

sub new_flags     ($self) { return { dry_run => 0, pause_manager => 0, 'max_write_block=f' => 5 } }
sub unknown_flags ($self) { return 'refuse' }
sub logs_to_file  ($self) { return 0 }

sub run ($self) {
    return $self->print_plan( $self->plan ) if $self->flag('dry_run');
    my $preparation = $self->_preparation( $self->flag('interactive') ? MasterHA::Command::Prompt->new : undef );
    return $preparation->check if $self->flag('check_only');

    $self->on_stop_signal(
        sub ($name) {
            $preparation->guard->signal($name);
            fail( "Got signal $name, so stopping", kind => 'signal' );
        }
    );
    my $code  = eval { $self->_switch($preparation) };
    my $error = $@;
    local @SIG{qw(INT HUP QUIT TERM)} = ('IGNORE') x 4;
    $preparation->leave;
    die $error                  if !defined $code && !$self->_switchover;
    $self->report_error($error) if !defined $code;
    say for $self->_switchover ? $self->_switchover->block->summary : ();
    return $code // 1;
}

# An interrupted run is finished if its new master has taken a write. Otherwise it is undone, and we begin afresh.
sub _switch ( $self, $preparation ) {
    if ( my $members = $preparation->resume ) {
        my $code = $self->_set_up($members)->resume;
        return $code if defined $code;
        $self->_switchover(undef);
    }
    my $members = $preparation->begin // return 0;
    return $self->_set_up($members)->run;
}

# The steps are compiled only now, beside the login to the old master's host.
sub _set_up ( $self, $members ) {
    require MasterHA::Operation::Switchover;
    return $self->_switchover( MasterHA::Operation::Switchover->new( members => $members ) );
}

sub plan ($self) {
    require MasterHA::Operation::Switchover::DryRun;
    return MasterHA::Operation::Switchover::DryRun->new( preparation => $self->_preparation(undef) );
}

# The config of the server that the operator has named, or undef.
sub requested ($self) {
    return undef if !defined $self->flag('new_master_host');
    return find_server( $self->config, map { $self->flag($_) } qw(new_master_host new_master_port) );
}

sub _preparation ( $self, $prompt ) {
    $self->_check_flags;
    return MasterHA::Operation::Switchover::Prepare->new(
        cluster => MasterHA::Cluster->new( config => $self->config, log => $self->log ),
        options => $self->_options,
        prompt  => $prompt,
    );
}

sub _check_flags ($self) {
    $self->usage_error('--flush_tables takes 0, 1 or 2.') if $self->flag('flush_tables') !~ /\A[012]\z/;
    $self->usage_error( '--max_write_block takes seconds from 0.001 to ' . LONGEST_BLOCK . '.' )
        if $self->flag('max_write_block') < 0.001 || $self->flag('max_write_block') > LONGEST_BLOCK;
    $self->usage_error("--$_ cannot be negative.")
        for grep { $self->flag($_) < 0 } qw(running_updates_limit running_seconds_limit seconds_behind_master);
    $self->usage_error('--new_master_port needs --new_master_host.')
        if defined $self->flag('new_master_port') && !defined $self->flag('new_master_host');
    return;
}

sub _options ($self) {
    my %options = map { $_ => $self->flag($_) } qw(
        remove_orig_master_conf orig_master_is_new_slave running_updates_limit running_seconds_limit
        seconds_behind_master flush_tables skip_lock_all_tables pause_manager max_write_block
    );
    $options{cap_counts_hooks} = $self->flag_given('max_write_block');
    $options{requested}        = $self->requested->id if $self->requested;
    return \%options;
}

1;
