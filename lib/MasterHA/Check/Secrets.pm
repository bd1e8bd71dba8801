package MasterHA::Check::Secrets;
use MasterHA::Class;

use Fcntl                        qw(S_IMODE S_IROTH);
use List::Util                   qw(any uniq);
use MasterHA::Config::Parameters qw(parameters);
use MasterHA::Decision::Finding  qw(finding);
use MasterHA::Hook::Passwords    qw(why_visible);
use MasterHA::Hook::Scripts      qw(mask_passwords);
use MasterHA::Node::Shell        qw(shell_line);

# Where somebody else could read a password: in a file, in the process list or on the network.

my @GET_PASSWORDS = qw(master_ip_failover_script master_ip_online_change_script secondary_check_script);
my @COMMANDS      = map { $_->{name} } grep { $_->{type} eq 'command' } parameters();

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster', required => 1, handles => ['config'] );

sub findings ($self) {
    return $self->_of_files, $self->_of_hooks, $self->_of_commands,
        $self->cluster->encryption->findings( $self->config->servers );
}

sub _of_files ($self) {
    my %mode  = map  { $_ => ( stat $_ )[2] // 0 } $self->config->files_with_passwords;
    my @open  = grep { $mode{$_} & S_IROTH } sort keys %mode or return;
    my $list  = join ' and ', map { sprintf '%s (mode %04o)', $_, S_IMODE( $mode{$_} ) } @open;
    my $chmod = shell_line( qw(chmod o-rwx), @open );
    return finding(
        warning => 'config_readable',
        undef, "every user of this host may read the passwords in $list", "Run $chmod", commands => [$chmod]
    );
}

sub _of_hooks ($self) {
    my @servers =
        grep { length $_->password && $_->hook_password_flags && $_->hook_password_swap } $self->config->servers;
    my @causes;
    for my $parameter (@GET_PASSWORDS) {
        push @causes,
            map { "$parameter ($_)" } map { why_visible($_) // () } uniq map { $_->$parameter // () } @servers;
    }
    return if !@causes;
    return finding(
        warning => 'hook_password_visible',
        undef, 'the password shows in the process list during ' . join( ' and ', uniq @causes ),
        'Set hook_password_flags=0; a hook that needs the password finds it in its environment'
    );
}

sub _of_commands ($self) {
    my @guilty = grep {
        my $parameter = $_;
        any { $self->_holds_password($_) } uniq map { $_->$parameter // () } $self->config->servers
    } @COMMANDS or return;
    return finding(
        warning => 'password_in_command',
        undef, 'a password is written into ' . join( ' and ', @guilty ) . ', and so shows in the process list',
        'Let the program read it from its environment or from a file'
    );
}

sub _holds_password ( $self, $command ) {
    my $masked = mask_passwords($command);
    return any { index( $command, $_ ) >= 0 && index( $masked, $_ ) < 0 } $self->config->passwords;
}

1;
