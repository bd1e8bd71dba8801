package MasterHA::Hook::Scripts;
use MasterHA::Class;
use re '/a';

# Runs the user's hooks. Each call returns a Hook::Result, or undef if that hook is not configured.
# What an exit code means is for the caller to say.

use Config qw(%Config);
use Cwd    qw(abs_path);
use Exporter 'import';
use MasterHA::Hook::Call      qw(describe_call);
use MasterHA::Hook::Passwords qw(hide_passwords is_password);
use MasterHA::Hook::Process;
use MasterHA::Node::Shell qw(shell_line);
use Types::Standard       qw(Bool HashRef);

our @EXPORT_OK = qw(hook_environment mask_passwords);

has log    => ( is => 'ro', isa => 'MasterHA::Report::Log', required => 1 );
has config => ( is => 'ro', isa => 'MasterHA::Config',      required => 1 );

# For a command whose stdout is JSON: without a log file, hooks then print to stderr.
has keep_stdout_clean => ( is => 'ro', isa => Bool, default => 0 );

# For the hooks that a journalled operation runs.
has trace => ( is => 'ro', isa => 'MasterHA::Hook::Trace' );

# Whether the dead master's SSH worked at ip_stop decides the --ssh_options of ip_start too.
has _ssh_reachable => ( is => 'ro', isa => HashRef, default => sub { {} } );

sub ip_status       ( $self, %call ) { return $self->_run( ip_status       => %call ) }
sub ip_start        ( $self, %call ) { return $self->_run( ip_start        => %call ) }
sub shutdown_status ( $self, %call ) { return $self->_run( shutdown_status => %call ) }
sub shutdown        ( $self, %call ) { return $self->_run( shutdown        => %call ) }
sub online_stop     ( $self, %call ) { return $self->_run( online_stop     => %call ) }
sub online_start    ( $self, %call ) { return $self->_run( online_start    => %call ) }
sub report          ( $self, %call ) { return $self->_run( report          => %call ) }

sub ip_stop ( $self, %call ) {
    $self->_ssh_reachable->{ $call{master}->id } = $call{ssh_reachable} ? 1 : 0;
    return $self->_run( ip_stop => %call );
}

# Returns the running Hook::Process. Dropping it cancels the check.
sub start_secondary_check ( $self, %call ) {
    return $self->_start( secondary_check => %call );
}

# Likewise.
sub start_report ( $self, %call ) {
    return $self->_start( report => %call, in_background => 1 );
}

# For a rerun.
sub end_orphan ($self) {
    return $self->trace->end_orphan && $self->log->warning('Ended a hook that the interrupted run had left running.');
}

# What that call would run, with passwords masked, or undef.
sub command_line ( $self, $name, %call ) {
    my $hook = $self->_describe( $name =~ s/\Astart_//r, %call ) // return undef;
    return _shown($hook);
}

# For passwords that users put into a command line themselves.
sub mask_passwords ($command) {
    return $command =~
        s/((?:\A|\s)(?:--?[\w-]*pass\w*[= ]|\w*(?:pass|pwd)\w*=))(?:"[^"]*"|'[^']*'|[^\s-]\S*)/${1}xxx/gir;
}

sub hook_environment (%facts) {
    return ( map { 'MASTERHA_' . uc($_) => "$facts{$_}" } grep { defined $facts{$_} } keys %facts ), _module_path();
}

# $call{meanwhile} is called again and again while the hook runs.
sub _run ( $self, $name, %call ) {
    my $process = $self->_start( $name, %call ) // return undef;
    return $process->wait( $call{meanwhile} );
}

sub _describe ( $self, $name, %call ) {
    $call{ssh_reachable} //= $self->_ssh_reachable->{ $call{master}->id };
    my $hook = describe_call( $name, %call, conf => $self->config->path ) // return undef;
    $hook->{arguments} = [ grep { !is_password($_) } $hook->{arguments}->@* ] if !$hook->{owner}->hook_password_flags;
    return $hook;
}

sub _start ( $self, $name, %call ) {
    my $hook = $self->_describe( $name, %call ) // return undef;
    $self->log->info( "Executing $hook->{parameter}: " . _shown($hook) );

    my %facts = (
        app      => $self->config->app,
        conf     => $self->config->path,
        ssl_mode => $hook->{owner}->ssl_mode,
        $hook->{logins}->%*, ( $call{facts} // {} )->%*
    );
    my $log = $self->log->handle;
    my ( $command, $arguments, $hidden ) =
        $hook->{owner}->hook_password_swap
        ? hide_passwords( $hook->{command}, $hook->{arguments}->@* )
        : ( $hook->@{qw(command arguments)}, {} );
    return MasterHA::Hook::Process->new(
        command       => $command,
        arguments     => $arguments,
        timeout       => $hook->{timeout},
        environment   => { hook_environment(%facts), %$hidden },
        stdout        => $log // ( $self->keep_stdout_clean ? \*STDERR : undef ),
        stderr        => $log,
        in_background => $name eq 'secondary_check' || !!$call{in_background},
        trace         => $name =~ /_(?:stop|start)\z|\Ashutdown\z/ ? $self->trace : undef,
    )->start;
}

# Hooks say "use MHA::DBHelper". When we run from a checkout, perl would not find it by itself.
sub _module_path () {
    state $ours = abs_path( __FILE__ =~ s{/MasterHA/Hook/Scripts\.pm\z}{}r );
    return if grep { $ours eq ( $_ // '' ) } @Config{qw(sitelibexp vendorlibexp privlibexp)};
    return ( PERL5LIB => join ':', grep { length } $ENV{PERL5LIB}, $ours );
}

sub _shown ($hook) {
    return join ' ', mask_passwords( $hook->{command} ), map { _shown_argument($_) } $hook->{arguments}->@*;
}

sub _shown_argument ($argument) {
    my ( $flag, $value ) = $argument =~ /\A([^=]+=)(.*)/s or return $argument;
    return "${flag}xxx" if $flag =~ /password/;
    return "$flag..." if $flag eq '--body=' || $flag eq '--subject=';    # the report is in the log once already
    return length $value ? $flag . shell_line($value) : $flag;
}

1;
