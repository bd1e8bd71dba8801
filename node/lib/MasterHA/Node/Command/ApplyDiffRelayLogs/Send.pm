package MasterHA::Node::Command::ApplyDiffRelayLogs::Send;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# Copies a file to the same path on another host, over SSH.

use Digest::MD5;
use Exporter 'import';
use File::Basename        qw(dirname);
use MasterHA::Node::Shell qw(shell_quoted);
use MasterHA::Node::Spawn qw(spawn_program);

our @EXPORT_OK = qw(check_login send_file);

# The user's options come first, and so win.
my @SSH_DEFAULTS = map { ( '-o', $_ ) }
    qw(BatchMode=yes StrictHostKeyChecking=accept-new ConnectTimeout=10 ServerAliveInterval=10 ServerAliveCountMax=6);

sub check_login ($options) {
    _ssh( $options, 'true', '/dev/null' );
    say "SSH to $options->{scp_host} works";
    return;
}

# The copy gets its name only once its checksum is right.
sub send_file ( $options, $path ) {
    open my $file, '<:raw', $path or die "cannot read $path: $!\n";
    my $md5    = Digest::MD5->new->addfile($file)->hexdigest;
    my $script = <<'SCRIPT' =~ tr/\n/ /r;
mkdir -p -- "$1" && draft=$(mktemp -- "$2.XXXXXX") || exit 1;
cat > "$draft" && [ "$(md5sum < "$draft")" = "$3  -" ] && mv -fT -- "$draft" "$2" && exit 0;
rm -f -- "$draft"; echo "the copy of $2 is not the same, or cannot be stored" >&2; exit 1
SCRIPT
    _ssh( $options, shell_quoted( 'sh', '-c', $script, 'sh', dirname($path), $path, $md5 ), $path );
    say "Copied $path to $options->{scp_host}; the checksums agree";
    return;
}

sub _ssh ( $options, $command, $input ) {
    require Text::ParseWords;
    my @ssh = (
        'ssh', Text::ParseWords::shellwords( $options->{ssh_options} // q{} ),
        @SSH_DEFAULTS, '-p', $options->{scp_port}, '-l', $options->{scp_user}, '--', $options->{scp_host}, $command
    );
    open my $stdin, '<', $input or die "cannot read $input: $!\n";
    my $pid = spawn_program( \@ssh, streams => [$stdin] ) // die "cannot start ssh: $!\n";
    waitpid $pid, 0;
    die "SSH to $options->{scp_user}\@$options->{scp_host}, port $options->{scp_port}, failed\n" if $?;
    return;
}

1;
